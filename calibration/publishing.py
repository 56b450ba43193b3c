"""Write a new pack, so that it appears only once it is whole and has passed its golden check."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from eyedge.errors import BackendUnavailableError, EyedgeError
from eyedge.pack import Manifest, Pack, card
from eyedge.pack.folder import encode, file_digest
from eyedge.pack.manifest import FILE_NAME, Golden, files_of
from eyedge.pack.model import Net
from eyedge.runtime import BACKENDS, open_runner


@contextmanager
def new_pack(out: Path) -> Iterator[Path]:
    """Yield an empty folder that becomes `out` on success. Its parent serves as scratch space."""
    if out.exists():
        raise EyedgeError(f"{out}: already exists. Remove it, or choose another --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".eyedge-", dir=out.parent) as scratch:
        folder = Path(scratch, "pack")
        folder.mkdir()
        yield folder
        pack = Pack(folder, modality=None)
        for name, backend in BACKENDS.items():
            for precision in pack.precisions("cpu") if backend.target == "cpu" else ():
                with suppress(BackendUnavailableError):
                    open_runner(pack, name, precision)[0].close()
        folder.rename(out)


def file_digests(
    folder: Path, models: Sequence[Net[Any]], golden: Sequence[Golden]
) -> dict[str, str]:
    """Hash the files that those models and cases need, and delete any others."""
    needed = files_of(models, golden)
    for path in folder.iterdir():
        if path.name not in needed:
            path.unlink()
    return {name: file_digest(folder / name) for name in sorted(needed)}


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Write the manifest and the model card."""
    (folder / FILE_NAME).write_bytes(encode(manifest))
    (folder / card.FILE_NAME).write_text(card.model_card(manifest), encoding="utf-8")
