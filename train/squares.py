"""Each picture that a network learns from, decoded once and kept on disk as a padded square."""

import hashlib
import logging
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from eyedge.calibration.photographs import progress
from eyedge.errors import RecipeError
from eyedge.evaluation.framing import SHOWS, load_framed
from eyedge.evaluation.labels import LabelledSet
from eyedge.imaging import Pixels, Preprocess, Subject
from eyedge.imaging.preprocess import pad_square, side_needed
from eyedge.pack.folder import file_digest
from eyedge.tables import Row

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Squares:
    """A labelled set's pixels. It is small to pickle, and any process can read from it."""

    labelled: LabelledSet
    cached: Sequence[Path]
    side: int
    view: Subject

    @classmethod
    def read(
        cls, labelled: LabelledSet, preprocess: Preprocess, cache: Path, view: Subject = "fundus"
    ) -> "Squares":
        """Resize as `preprocess` does. A file without that view is left out, with a warning."""
        cache.mkdir(parents=True, exist_ok=True)

        def square(file: Path, shows: str) -> Path | None:
            if file.is_file():
                key = fingerprint(file, shows, view, preprocess.side, preprocess.filter)
                to = cache / f"{key}.rgb"
                if to.exists():
                    return to
            if (framed := load_framed(file, shows, view, side_needed(preprocess, view))) is None:
                _log.warning("%s: no %s found, so it is left out", file, view)
                return None
            write_whole(to, preprocess.resize(pad_square(framed.pixels)).tobytes())
            return to

        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            made = pool.map(square, labelled.files, labelled.text(SHOWS))
            cached = list(progress(made, "Reading photographs", len(labelled.rows)))
        finally:
            pool.shutdown(cancel_futures=True)
        if not (kept := [row for row, path in enumerate(cached) if path]):
            raise RecipeError(f"{labelled.source}: none of its images shows a {view}")
        return cls(labelled.take(kept), list(filter(None, cached)), preprocess.side, view)

    def __len__(self) -> int:
        return len(self.cached)

    def __getitem__(self, row: int) -> Pixels:
        return np.fromfile(self.cached[row], np.uint8).reshape(self.side, self.side, 3)

    def take(self, rows: Iterable[int]) -> "Squares":
        """The set of those rows."""
        rows = list(rows)
        return replace(
            self, labelled=self.labelled.take(rows), cached=[self.cached[r] for r in rows]
        )

    def joined(self, other: "Squares") -> "Squares":
        """These, and then another part of the same set."""
        both = self.relabelled([*self.labelled.rows, *other.labelled.rows])
        return replace(both, cached=[*self.cached, *other.cached])

    def relabelled(self, rows: Sequence[Row]) -> "Squares":
        """The same images, with those rows for their labels."""
        return replace(self, labelled=replace(self.labelled, rows=rows))

    def split(self, name: str) -> "Squares":
        """The rows of one split."""
        self.labelled.split(name)
        return self.take(np.flatnonzero(np.array(self.labelled.text("split")) == name).tolist())

    @property
    def digest(self) -> str:
        """Changes with any pixel, or with their order."""
        return fingerprint([path.name for path in self.cached])


def fingerprint(*parts: object) -> str:
    """A short name for recipe tables, arrays and text. A file counts by its contents."""

    def plain(part: object) -> object:
        if isinstance(part, np.ndarray):
            return part.tobytes()
        assert isinstance(part, Path)
        return file_digest(part) if part.is_file() else str(part)

    return hashlib.sha256(msgspec.json.encode(parts, enc_hook=plain)).hexdigest()[:24]


def write_whole(path: Path, data: bytes) -> None:
    """Write a file so that no reader, and no later run, sees part of it."""
    unfinished = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    unfinished.write_bytes(data)
    unfinished.replace(path)
