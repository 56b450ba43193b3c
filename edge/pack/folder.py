"""Open a pack, verify it, and pick the graphs that a back end will run."""

import hashlib
import os
import shutil
import tempfile
import weakref
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from eyedge.errors import PackError
from eyedge.pack.manifest import FILE_NAME, FORMAT, Manifest, Modality
from eyedge.pack.model import INPUT, PRECISIONS, Model, Net, Precision, Target

BUNDLED = Path(__file__).with_name("default")
BUNDLED_OCT = Path(__file__).with_name("oct")
_USES: dict[Modality, str] = {"fundus": "fundus photographs", "oct": "OCT, with `eyedge oct`"}
MAX_UNPACKED_BYTES = 16 * 2**30


@dataclass(frozen=True)
class GraphFile:
    """One network at one precision. `digest` changes whenever its graph or weights do."""

    precision: Precision
    path: Path
    digest: str
    tolerance: float
    shapes: dict[str, tuple[int, ...]]

    @property
    def outputs(self) -> list[str]:
        return [name for name in self.shapes if name != INPUT]


@dataclass(frozen=True)
class Network(GraphFile):
    """The graph of a model that scores pictures."""

    model: Model


class Pack:
    """A pack folder, or its zip, whose manifest is valid and whose files match their hashes.

    It must be for `modality`, unless that is None.

    Raises:
        PackError: it is missing, damaged, altered, of a newer format, or for other images.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None = None, modality: Modality | None = "fundus"
    ) -> None:
        bundled = BUNDLED_OCT if modality == "oct" else BUNDLED
        self.source = self.folder = bundled if path is None else Path(path)
        try:
            if not self.source.is_dir():
                self.folder = Path(tempfile.mkdtemp(prefix="eyedge-"))
                weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
                _unzip(self.source, self.folder)
            # The runtimes refuse weights that a link leads out of their graph's folder.
            self.folder = (self.folder / FILE_NAME).resolve().parent
            self.manifest = _decode((self.folder / FILE_NAME).read_bytes())
            if modality not in (None, own := self.manifest.modality):
                raise ValueError(f"is a pack for {_USES[own]}")
            for name, digest in self.manifest.files.items():
                if file_digest(self.folder / name) != digest:
                    raise ValueError(f"{name} is damaged or altered: its SHA-256 does not match")
            nets: list[Net[Any] | None] = [*self.manifest.models, self.manifest.segmenter]
            for net in filter(None, nets):
                for graph in net.graphs:
                    _check_weights(self.folder / graph.file, net.weights)
        except OSError as error:
            file = Path(error.filename or self.source)
            where = self.source if file == self.source else self.source / file.name
            raise PackError(f"{where}: {error.strerror}") from error
        except ValueError as error:
            raise PackError(f"{self.source}: {error}") from error

    @property
    def label(self) -> str:
        """The name and version, as results record them."""
        return f"{self.manifest.name} {self.manifest.version}"

    def precisions(self, target: Target) -> list[Precision]:
        """The precisions at which a detector or the segmenter runs on `target`, widest first."""
        nets: list[Net[Any]] = [*self.manifest.detectors, *filter(None, [self.manifest.segmenter])]
        present = {g.precision for net in nets for g in net.graphs if target in g.targets}
        return [precision for precision in PRECISIONS if precision in present]

    def networks(self, target: Target, precision: Precision) -> list[Network]:
        """Each model at `precision`, or at the next wider one if it does not ship in that."""
        if precision not in (offered := self.precisions(target)):
            raise PackError(f"{self.source}: has no {precision} detector, only {offered}")
        return [
            Network(**vars(self._graph(model, target, precision)), model=model)
            for model in self.manifest.models
        ]

    def segmenter(self, target: Target, precision: Precision) -> GraphFile | None:
        """As `networks`, for the segmenter."""
        return self._graph(net, target, precision) if (net := self.manifest.segmenter) else None

    def _graph(self, net: Net[Any], target: Target, precision: Precision) -> GraphFile:
        graph, files = net.graph(target, precision), self.manifest.files
        digest = hashlib.sha256((files[graph.file] + files[net.weights]).encode()).hexdigest()
        path = self.folder / graph.file
        return GraphFile(graph.precision, path, digest, graph.tolerance, net.shapes)


def file_digest(path: Path) -> str:
    """The SHA-256 of a file, in hexadecimal."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()


def encode(record: msgspec.Struct) -> bytes:
    """A manifest or a report as indented JSON."""
    return msgspec.json.format(msgspec.json.encode(record)) + b"\n"


def _check_weights(graph: Path, weights: str) -> None:
    """Each tensor that a graph keeps outside itself must lie in its model's own hashed file.

    A device has no ONNX library, so this matches protobuf's bytes: the key `location`, after a
    length of any spelling, must always be in an `external_data` entry with just that value.
    """
    entry = b"\n\x08location\x12" + _sized(weights.encode())
    data = graph.read_bytes()
    keys = data.count(b"\x08location") + data.count(b"\x00location")
    if data.count(b"\x6a" + _sized(entry)) != keys:
        raise ValueError(f"{graph.name} takes weights from somewhere other than {weights}")


def _sized(field: bytes) -> bytes:
    high, low = divmod(len(field), 128)
    return bytes([128 + low, high] if high else [low]) + field


class _Header(msgspec.Struct):
    format: int


class _Lists(msgspec.Struct):
    models: list[dict[str, object]]
    golden: list[dict[str, object]]


def _decode(data: bytes) -> Manifest:
    try:
        if (found := msgspec.json.decode(data, type=_Header).format) > FORMAT:
            raise ValueError(
                f"its format is {found} and this eyedge reads {FORMAT}: upgrade eyedge"
            )
        fields = msgspec.json.decode(data)
        if found in (1, 2):
            old, added = msgspec.convert(fields, _Lists), {"view": "fundus", "mask": None}
            since = ["refines", "when", *(["evidence", "deciles"] if found == 1 else [])]
            models = [model | dict.fromkeys(since) | {"view": "fundus"} for model in old.models]
            golden = [case | added for case in old.golden]
            fields |= {"format": 3, "models": models, "golden": golden, "segmenter": None}
        return msgspec.convert(fields, Manifest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"{FILE_NAME} is not valid: {error}") from error


def _unzip(source: Path, folder: Path) -> None:
    """Extract the files that lie beside the manifest. Only their last names reach the disk."""
    try:
        with zipfile.ZipFile(source) as archive:
            entries = {PurePosixPath(e.filename): e for e in archive.infolist() if not e.is_dir()}
            roots = [path.parent for path in entries if path.name == FILE_NAME]
            if len(roots) != 1:
                raise ValueError(f"holds {len(roots)} files named {FILE_NAME}, not one")
            wanted = {path.name: e for path, e in entries.items() if path.parent == roots[0]}
            if sum(entry.file_size for entry in wanted.values()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"unpacks to more than {MAX_UNPACKED_BYTES // 2**30} GiB")
            for name, entry in wanted.items():
                with archive.open(entry) as packed, (folder / name).open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"neither a pack folder nor a readable zip: {error}") from error
