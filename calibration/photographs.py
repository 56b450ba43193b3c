"""A set of photographs known by their hashes, and loaded as the device loads them."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from eyedge.errors import ImageError
from eyedge.evaluation.framing import SHOWS, Framed, load_framed
from eyedge.evaluation.labels import LabelledSet
from eyedge.imaging import Pixels, Subject
from eyedge.pack.folder import file_digest

_log = logging.getLogger(__name__)
_T = TypeVar("_T")


def progress(items: Iterable[_T], doing: str, total: int | None = None) -> Iterable[_T]:
    """The items, with a progress bar on a terminal."""
    return tqdm(items, desc=doing, total=total, leave=False, disable=None)


@dataclass(frozen=True)
class Photographs:
    """Distinct pictures, and the `view` to take of each. Pixels stay on disk until asked for."""

    labelled: LabelledSet
    digests: list[str]
    diameters: list[int]
    side: int
    view: Subject = "fundus"

    @classmethod
    def read(cls, labelled: LabelledSet, side: int, view: Subject = "fundus") -> "Photographs":
        """Check every file. One without that view, or a copy, is left out with a warning.

        Raises:
            ImageError: a file cannot be read.
        """
        kept: dict[str, tuple[int, int]] = {}
        shows = labelled.text(SHOWS)
        for row, file in enumerate(progress(labelled.files, "Reading photographs")):
            if (framed := load_framed(file, shows[row], view, side)) is None:
                _log.warning("%s: no %s found, so it is left out", file, view)
            elif (digest := file_digest(file)) in kept:
                _log.warning("%s: is a copy of another photograph, so it is left out", file)
            else:
                kept[digest] = row, framed.diameter
        rows = [row for row, _ in kept.values()]
        return cls(labelled.take(rows), list(kept), [size for _, size in kept.values()], side, view)

    def __len__(self) -> int:
        return len(self.digests)

    def take(self, rows: Iterable[int]) -> "Photographs":
        """The set of those rows."""
        rows = list(rows)
        digests, diameters = [self.digests[r] for r in rows], [self.diameters[r] for r in rows]
        return Photographs(self.labelled.take(rows), digests, diameters, self.side, self.view)

    def seen_as(self, view: Subject) -> "Photographs":
        """The same pictures, for a model with that view."""
        return replace(self, view=view)

    def framed(self, row: int) -> Framed | None:
        """One picture's view, if it has it."""
        own = self.labelled.rows[row]
        file = self.labelled.folder / own["file"]
        return load_framed(file, own.get(SHOWS, "").strip(), self.view, self.side)

    def crop(self, row: int) -> Pixels:
        """One picture's view. A disc that cannot be found is black."""
        if (framed := self.framed(row)) is None and self.view != "disc":
            raise ImageError(f"{self.labelled.files[row]}: has changed since it was first read")
        return framed.pixels if framed else np.zeros((1, 1, 3), np.uint8)
