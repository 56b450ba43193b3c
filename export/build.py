"""From a recipe to a pack folder."""

import logging
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from PIL import Image

from eyedge.errors import BackendUnavailableError, EyedgeError, RecipeError
from eyedge.export.card import model_card
from eyedge.export.checkpoint import Reference
from eyedge.export.golden import golden_crops
from eyedge.export.images import draw_images
from eyedge.export.model import Crops, Exported, borrow_gate, export_model
from eyedge.export.recipe import Recipe
from eyedge.export.thresholds import finding_outputs, gate_outputs
from eyedge.pack import Manifest, Pack
from eyedge.pack.folder import file_digest
from eyedge.pack.manifest import FILE_NAME, Golden, Validation
from eyedge.runtime import BACKENDS, open_runner

CARD = "MODEL_CARD.md"
_log = logging.getLogger(__name__)


def export_pack(recipe: Recipe, out: Path) -> None:
    """Make the pack at `out`, which appears only once it is whole and has passed its own check."""
    if out.exists():
        raise EyedgeError(f"{out}: already exists. Remove it, or choose another --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".eyedge-", dir=out.parent) as scratch:
        folder = Path(scratch, "pack")
        folder.mkdir()
        _fill(recipe, folder)
        _try_on_cpu(Pack(folder))
        folder.rename(out)


def _fill(recipe: Recipe, folder: Path) -> None:
    detectors = [Reference(model) for model in recipe.with_role("detector")]
    gate = next(map(Reference, recipe.with_role("quality")), None)
    side = max(recipe.min_fundus_px, *(model.preprocess.side for model in recipe.models))
    golden = golden_crops()
    crops = Crops(*draw_images(recipe.calibration, side), list(golden.values()))

    if gate is None:
        _log.info("The recipe has no quality model, so the pack takes the bundled one")
        exported = [borrow_gate(Pack(), crops.golden, folder)]
        if any(model.name == exported[0].model.name for model in recipe.models):
            raise RecipeError(f"the name {exported[0].model.name!r} is the quality model's")
    else:
        exported = [export_model(gate, gate_outputs(gate, recipe.quality, side), crops, folder)]
    findings, validation = finding_outputs(detectors, recipe.findings, side)
    exported += [export_model(detector, findings, crops, folder) for detector in detectors]

    for name, crop in golden.items():
        Image.fromarray(crop).save(folder / name)
    manifest = _manifest(recipe, exported, list(golden), validation, folder)
    (folder / FILE_NAME).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
    left_out = [line for item in exported for line in item.left_out]
    (folder / CARD).write_text(model_card(manifest, recipe.notes, left_out), encoding="utf-8")


def _manifest(
    recipe: Recipe,
    exported: Sequence[Exported],
    golden_files: Sequence[str],
    validation: Validation | None,
    folder: Path,
) -> Manifest:
    return Manifest(
        format=1,
        name=recipe.name,
        version=recipe.version,
        min_fundus_px=recipe.min_fundus_px,
        not_screened=recipe.not_screened,
        models=tuple(item.model for item in exported),
        validation=validation,
        golden=tuple(
            Golden(file, {item.model.name: tuple(item.golden[row].tolist()) for item in exported})
            for row, file in enumerate(golden_files)
        ),
        files={path.name: file_digest(path) for path in sorted(folder.iterdir())},
    )


def _try_on_cpu(pack: Pack) -> None:
    """Put the files as written through the golden check, on each CPU back end that is here."""
    for name, backend in BACKENDS.items():
        for precision in pack.precisions("cpu") if backend.target == "cpu" else ():
            with suppress(BackendUnavailableError):
                open_runner(pack, name, precision)[0].close()
