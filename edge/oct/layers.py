"""What each column of a B-scan holds, from a mask or from the device's boundaries."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from eyedge.oct.legend import Label, Mask, Tissue
from eyedge.oct.scan import Array, BScan

ATROPHY: tuple[Tissue, ...] = ("alpha", "beta", "gamma")
_MEMBRANE: tuple[Tissue, ...] = ("bm", "alpha", "beta")
_STRAY = 0.1  # of the largest piece of tissue


class Layers(NamedTuple):
    """Millimetres below the top of the scan, except that `rnfl` is a thickness. NaN is unknown.

    Bruch's membrane has a middle, `membrane`, and a top, `edge`. `tissues` could have been found.
    """

    surface: Array
    rnfl: Array
    membrane: Array
    edge: Array
    lamina: Array
    atrophy: dict[Tissue, NDArray[np.bool_]]
    tissues: frozenset[Tissue]


def has_own_layers(scan: BScan) -> bool:
    """Whether the device found the RNFL."""
    lines = scan.boundaries
    return {"ilm", "rnfl"} <= lines.keys() and bool(np.isfinite(lines["rnfl"] - lines["ilm"]).any())


def from_boundaries(scan: BScan) -> Layers:
    unknown = np.full(len(scan.path), np.nan)
    ilm, rnfl, bm = (
        scan.boundaries.get(name, unknown) * scan.depth for name in ("ilm", "rnfl", "bm")
    )
    thickness = np.where(rnfl - ilm > -2 * scan.depth, (rnfl - ilm).clip(0), np.nan)
    tissues: frozenset[Tissue] = frozenset(["rnfl", "bm"] if np.isfinite(bm).any() else ["rnfl"])
    return Layers(ilm, thickness, bm, bm, unknown, {}, tissues)


def from_mask(mask: Mask, classes: Sequence[Label], depth: float) -> Layers:
    """`mask` holds places in `classes`. Where the RPE is labelled, its underside serves."""
    tissues = [label.tissue for label in classes]
    _, top, _, height = cv2.boundingRect(mask)
    part = mask[max(0, top - 1) : top + height + 1]
    rows = np.arange(len(part), dtype=np.float32) + max(0, top - 1)

    def where(*wanted: Tissue) -> Mask:
        table = np.zeros(256, np.uint8)
        table[: len(tissues)] = [tissue in wanted for tissue in tissues]
        return np.asarray(cv2.LUT(part, table), np.uint8)

    def span(found: Mask) -> tuple[Array, Array]:
        """The top of what is found in each column, and how many rows of it there are."""
        count = found.sum(axis=0, dtype=np.int32)
        return np.where(count, rows[found.argmax(axis=0)], np.nan), count.astype(np.float64)

    def middle(found: Mask) -> Array:
        count = found.sum(axis=0, dtype=np.int32)
        return np.asarray((rows @ found) / np.where(count, count, np.nan) + 0.5, np.float64)

    rnfl = _filled(where("rnfl"), where("vessel") if "vessel" in tissues else None)
    disc = where("disc")
    surface, thickness = span(rnfl | disc | where("other"))[0], span(rnfl)[1]
    if set(_MEMBRANE) & set(tissues):
        edge, membrane = span(found := where(*_MEMBRANE))[0], middle(found)
    else:
        edge = membrane = middle(rpe := where("rpe")) + span(rpe)[1] / 2
    # No RNFL above a membrane is a thickness of nothing, as in advanced glaucoma, and no gap.
    known = ((thickness > 0) & ~disc.any(axis=0)) | np.isfinite(membrane)
    cut_off, sought = surface == 0, set(tissues)
    if sought & {"rpe", *_MEMBRANE}:
        sought.add("bm")
    lamina = middle(where("lamina")) if "lamina" in tissues else np.full(len(known), np.nan)
    return Layers(
        surface=np.where(cut_off, np.nan, surface) * depth,
        rnfl=np.where(known & ~cut_off, thickness, np.nan) * depth,
        membrane=membrane * depth,
        edge=edge * depth,
        lamina=lamina * depth,
        atrophy={kind: np.asarray(where(kind).any(axis=0)) for kind in ATROPHY if kind in tissues},
        tissues=frozenset(sought),
    )


def without_strays(mask: Mask, classes: Sequence[Label]) -> Mask:
    """Drop small islands that a network has taken for inner retina, such as vitreous floaters."""
    count, pieces, facts, _ = cv2.connectedComponentsWithStats(mask, connectivity=4)
    inner = np.array([label.tissue in ("rnfl", "disc", "other") for label in classes])
    for number in range(1, count):
        x, y, width, height, area = facts[number]
        if area < _STRAY * facts[1:, cv2.CC_STAT_AREA].max():
            own, box = pieces[y : y + height, x : x + width], mask[y : y + height, x : x + width]
            if inner[box[own == number]].any():
                box[own == number] = 0
    return mask


def _filled(rnfl: Mask, vessels: Mask | None) -> Mask:
    """With its holes filled, and what of each vessel is nearer to it than to the outside."""
    outlines, _ = cv2.findContours(rnfl, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(rnfl, outlines, -1, (1,), cv2.FILLED)
    if vessels is None or not vessels.any() or not rnfl.any():
        return rnfl
    to_rnfl, to_outside = (
        cv2.distanceTransform(each, cv2.DIST_L2, 5) for each in (1 - rnfl, rnfl | vessels)
    )
    return np.asarray(rnfl | (vessels & (to_rnfl < to_outside)), np.uint8)
