"""Tell several fields in one picture from one, by the shape of what is lit."""

from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from eyedge.imaging.outline import WARM, Patch, fit_circle, warmth_of

Shape = Literal["round", "montage", "other"]
_NOTCH = 0.05  # of the side of a square with the field's area
_ELONGATED = 1.45
_DIMMEST = 48  # grey levels: a darker field's outline is noise
_RETINA = 0.9  # of what is lit. Glare, a lens rim or a room is not warm.


def shape_of(
    areas: list[Patch], is_round: bool, picture: NDArray[np.uint8], mask: NDArray[Any]
) -> Shape:
    """`areas` are the patches of the `mask` of what is lit in an RGB `picture`."""
    own: Shape = "round" if is_round else "other"
    first, *rest = areas
    if rest and rest[0].area > first.area / 2:
        fields = all(p.solidity > 0.9 and p.is_round(fit_circle(p.hull)) for p in areas[:2])
        return "montage" if fields else own
    shorter, longer = sorted(cv2.minAreaRect(first.hull)[1])
    # A crop that fills its frame may be as long, but has square corners.
    oblong = not is_round and longer > _ELONGATED * shorter and first.area < 0.96 * longer * shorter
    if not oblong and (first.solidity > 0.99 or _notches(first) < 2):
        return own
    # A shadow makes these shapes too, but it fades, and the edge of a field does not.
    lit = picture[mask > 0]
    dim, middle = np.quantile(lit.max(axis=1), [0.04, 0.5])
    crisp = dim > (0.25 if oblong else 0.3) * middle and middle > _DIMMEST
    return "montage" if crisp and np.mean(warmth_of(lit) > WARM / 2) > _RETINA else own


def _notches(patch: Patch) -> int:
    """How many times its outline dips well inside its hull, as it does where two fields meet."""
    contour = patch.contour.reshape(-1, 2)
    corners = np.unique([*cv2.convexHull(contour, returnPoints=False).ravel(), 0]).tolist()
    count = 0
    for start, end in zip(corners, [*corners[1:], len(contour)], strict=True):
        stretch = contour.take(range(start, end + 1), axis=0, mode="wrap").tolist()
        depth = max(cv2.pointPolygonTest(patch.hull, point, measureDist=True) for point in stretch)
        count += depth > _NOTCH * patch.area**0.5
    return count
