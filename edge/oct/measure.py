"""Every measurement that an examination's scan pattern and labels support."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from eyedge.oct import rim, sectors
from eyedge.oct.layers import ATROPHY, Layers
from eyedge.oct.scan import Array, BScan, Eye, Pattern, Points, Scans, angles_of
from eyedge.oct.sectors import Profile
from eyedge.oct.volume import Opening, Volume

CIRCLES_MM = (3.4, 3.5, 4.1)
_FEWEST_RADIALS = 6
_MOST_MISSING = 0.2
_NO_OPENING = "no opening in Bruch's membrane was found"


class Measurements(msgspec.Struct, kw_only=True):
    """docs/oct.md defines each. `unmeasured` says why any of the main ones is None."""

    patterns: list[Pattern] = []
    cprnfl_um: Profile | None = None
    circles_um: list[Profile] = []
    rings_um: dict[str, float | None] | None = None
    bmo_area_mm2: float | None = None
    bmo_pixel_area_mm2: float | None = None
    mrw_um: Profile | None = None
    cup_volume_mm3: float | None = None
    lamina_depth_um: dict[str, float] | None = None
    atrophy_mm2: dict[str, float] | None = None
    unmeasured: dict[str, str] = {}


@dataclass(eq=False)
class Working:
    """The measurements, with the curves and places that they came from, for drawing."""

    scans: Scans
    layers: Sequence[Layers]
    found: Measurements = field(default_factory=Measurements)
    rnfl_curve: Array | None = None
    rim_curve: Array | None = None
    margins: dict[BScan, list[rim.Margin]] = field(default_factory=dict)
    volume: Volume | None = None
    opening: Opening | None = None


def measure(scans: Scans, layers: Sequence[Layers]) -> Working:
    """`layers` has an entry for each B-scan."""
    work, of = Working(scans, layers), dict(zip(scans.bscans, layers, strict=True))
    found, lines = work.found, [scan for scan in scans.bscans if not scan.diameter]
    reasons = {
        "cprnfl_um": "needs a circle scan or a volume",
        **dict.fromkeys(["bmo_area_mm2", "mrw_um"], "needs radial scans or a volume"),
        **dict.fromkeys(["cup_volume_mm3", "lamina_depth_um", "atrophy_mm2"], "needs a volume"),
    }
    if len(lines) < len(of):
        found.patterns.append("circle")
        reasons["cprnfl_um"] = "the layers were not found on enough of the circle"
        for scan in sorted(of.keys() - lines, key=lambda scan: scan.diameter or 0):
            _add_scanned_circle(work, scan, of[scan])
    tissues = frozenset().union(*(each.tissues for each in layers))
    if volume := Volume.of(lines, [of[scan] for scan in lines]):
        found.patterns.append("raster")
        work.volume, work.opening = volume, volume.opening()
        reasons |= _measure_volume(work, volume, work.opening)
    elif _are_radial(lines):
        found.patterns.append("radial")
        work.margins = {s: rim.margins(s.path, of[s].edge, of[s].surface) for s in lines}
        reasons |= _measure_radials(work)
    elif lines:
        found.patterns.append("line")
    for tissue, lacking, names in (
        ("bm", "Bruch's membrane", ["bmo_area_mm2", "mrw_um"]),
        ("rnfl", "RNFL", ["cprnfl_um"]),
    ):
        if tissue not in tissues:
            reasons |= dict.fromkeys(names, f"the layers include no {lacking}")
    found.unmeasured = {name: why for name, why in reasons.items() if getattr(found, name) is None}
    return work


def _add_scanned_circle(work: Working, scan: BScan, layers: Layers) -> None:
    """A circle that crosses the disc, or shows no retina, lacks the membrane beneath."""
    if "bm" not in layers.tissues or np.isnan(layers.membrane).mean() <= _MOST_MISSING:
        is_usual = scan is work.scans.usual_circle
        _add_circle(work, scan.path - scan.centre, layers.rnfl, scan.diameter or 0, is_usual)


def _add_circle(work: Working, offsets: Points, rnfl: Array, size: float, is_usual: bool) -> None:
    curve = sectors.around(angles_of(offsets, work.scans.eye), rnfl)
    if "rnfl" in work.layers[0].tissues and (profile := sectors.profile(curve, size)):
        work.found.circles_um.append(profile)
        if is_usual:
            work.found.cprnfl_um, work.rnfl_curve = profile, curve


def _are_radial(lines: Sequence[BScan]) -> bool:
    """Whether they share a middle, and point all ways."""
    if len(lines) < _FEWEST_RADIALS or np.ptp([s.centre for s in lines], axis=0).max() > 0.5:
        return False
    directions = np.array([complex(*(scan.path[-1] - scan.path[0])) for scan in lines])
    return bool(abs(np.mean((directions / abs(directions)) ** 2)) < 0.3)


def _measure_radials(work: Working) -> dict[str, str]:
    margins = [margin for pair in work.margins.values() for margin in pair]
    if len(margins) < 2 * (1 - _MOST_MISSING) * len(work.margins):
        return dict.fromkeys(["bmo_area_mm2", "mrw_um"], _NO_OPENING)
    ellipse = rim.fit_ellipse(np.array([margin.place for margin in margins]))
    work.found.bmo_area_mm2 = round(ellipse.area, 3)
    return _add_rim(work, margins, ellipse.centre, work.scans.eye)


def _add_rim(
    work: Working, margins: Sequence[rim.Margin], centre: Array, eye: Eye
) -> dict[str, str]:
    if margins:
        angles = angles_of(np.array([margin.place for margin in margins]) - centre, eye)
        curve = sectors.around(angles, np.array([margin.width for margin in margins]))
        if profile := sectors.profile(curve):
            work.found.mrw_um, work.rim_curve = profile, curve
    return {"mrw_um": "the surface was not found around enough of the rim"}


def _measure_volume(work: Working, volume: Volume, opening: Opening | None) -> dict[str, str]:
    found, tissues = work.found, volume.layers[0].tissues
    reasons = {"atrophy_mm2": "the layers include no atrophy"}
    found.atrophy_mm2 = {
        kind: round(volume.cell * sum(int(each.atrophy[kind].sum()) for each in volume.layers), 3)
        for kind in ATROPHY
        if kind in tissues
    } or None
    if opening is None:
        names = ["cprnfl_um", "bmo_area_mm2", "mrw_um", "cup_volume_mm3", "lamina_depth_um"]
        return reasons | dict.fromkeys(names, _NO_OPENING)
    centre = opening.ellipse.centre
    for size in CIRCLES_MM:
        is_usual = size == CIRCLES_MM[0] and found.cprnfl_um is None
        _add_circle(work, *volume.circle(centre, size), size, is_usual)
    found.rings_um = volume.rings(centre) if "rnfl" in tissues else None
    found.bmo_area_mm2 = round(opening.ellipse.area, 3)
    found.bmo_pixel_area_mm2 = round(float(opening.inside.sum()) * volume.cell, 3)
    plane, cosine = volume.plane(opening)
    below = (volume.map("surface") - plane)[opening.inside]
    if np.isnan(below).mean() <= _MOST_MISSING:
        found.cup_volume_mm3 = round(float(np.nansum(below.clip(0))) * volume.cell, 4)
    depths = 1000 * cosine * (volume.map("lamina") - plane)
    if len(depths := depths[np.isfinite(depths)]):
        middles = {"mean": depths.mean(), "median": np.median(depths)}
        found.lamina_depth_um = {name: round(float(value), 1) for name, value in middles.items()}
    return reasons | {
        "cprnfl_um": "the circle leaves the volume, or the layers were not found on enough of it",
        "cup_volume_mm3": "the surface was not found on enough of the disc",
        "lamina_depth_um": "the layers include no lamina cribrosa",
        **_add_rim(work, volume.margins(opening), centre, work.scans.eye),
    }
