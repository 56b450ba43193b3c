"""A set of photographs known by their hashes, and loaded as the device loads them."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from tqdm import tqdm

from eyedge.errors import ImageError
from eyedge.evaluation.labels import LabelledSet
from eyedge.imaging import Pixels, load_view
from eyedge.pack.folder import file_digest

_log = logging.getLogger(__name__)
_T = TypeVar("_T")


def progress(items: Iterable[_T], doing: str, total: int | None = None) -> Iterable[_T]:
    """The items, with a progress bar on a terminal."""
    return tqdm(items, desc=doing, total=total, leave=False, disable=None)


@dataclass(frozen=True)
class Photographs:
    """Distinct photographs that each show a fundus. Their pixels stay on disk until asked for."""

    labelled: LabelledSet
    digests: list[str]
    diameters: list[int]
    side: int

    @classmethod
    def read(cls, labelled: LabelledSet, side: int) -> "Photographs":
        """Check every file. One with no fundus, or a copy of another, is left out with a warning.

        Raises:
            ImageError: a file cannot be read.
        """
        kept: dict[str, tuple[int, int]] = {}
        for row, file in enumerate(progress(labelled.files, "Reading photographs")):
            if (view := load_view(file, side)) is None:
                _log.warning("%s: no fundus found, so it is left out", file)
            elif (digest := file_digest(file)) in kept:
                _log.warning("%s: is a copy of another photograph, so it is left out", file)
            else:
                kept[digest] = row, view.diameter
        rows = [row for row, _ in kept.values()]
        return cls(labelled.take(rows), list(kept), [size for _, size in kept.values()], side)

    def __len__(self) -> int:
        return len(self.digests)

    def take(self, rows: Iterable[int]) -> "Photographs":
        """The set of those rows."""
        rows = list(rows)
        digests, diameters = [self.digests[r] for r in rows], [self.diameters[r] for r in rows]
        return Photographs(self.labelled.take(rows), digests, diameters, self.side)

    def crop(self, row: int) -> Pixels:
        """One photograph's fundus."""
        file = self.labelled.folder / self.labelled.rows[row]["file"]
        if (view := load_view(file, self.side)) is None:
            raise ImageError(f"{file}: has changed since it was first read")
        return view.pixels
