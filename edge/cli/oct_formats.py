"""An OCT result for people, and as one row of a table."""

from collections.abc import Iterator, Mapping

from eyedge.oct.layers import ATROPHY
from eyedge.oct.sectors import HOURS, QUADRANTS, SECTORS, Profile
from eyedge.screening.oct_result import OctResult
from eyedge.text import inert

_NAMES = {
    "cprnfl_um": "cpRNFL",
    "bmo_area_mm2": "BMO area",
    "mrw_um": "BMO-MRW",
    "cup_volume_mm3": "cup volume",
    "lamina_depth_um": "lamina depth",
    "atrophy_mm2": "atrophy",
    "findings": "classification",
}
_PARTS = {"quadrants": QUADRANTS, "sectors": SECTORS, "hours": HOURS}
_PROFILE = ["global", *(f"{kind}_{part}" for kind, parts in _PARTS.items() for part in parts)]
COLUMNS = [
    *("file", "series", "error", "eye", "patient_id", "layers", "decision"),
    *(f"cprnfl_um_{part}" for part in ("diameter_mm", *_PROFILE)),
    *(f"mrw_um_{part}" for part in _PROFILE),
    *("bmo_area_mm2", "cup_volume_mm3", "lamina_depth_um_mean", "lamina_depth_um_median"),
    *(f"atrophy_mm2_{kind}" for kind in ATROPHY),
    *("pack", "backend", "precision"),
]


def flat(result: OctResult) -> dict[str, object]:
    """Each value under the names that lead to it, joined by underscores."""

    def cells(start: str, fields: Mapping[str, object]) -> Iterator[tuple[str, object]]:
        for name, value in fields.items():
            if isinstance(value, dict):
                yield from cells("" if name == "findings" else f"{start}{name}_", value)
            else:
                plain = int(value) if isinstance(value, bool) else value
                yield start + name, inert(plain) if isinstance(plain, str) else plain

    return dict(cells("", result.to_dict() | {"not_screened": "|".join(result.not_screened)}))


def describe(result: OctResult) -> Iterator[str]:
    """The main figures, a line at a time."""
    name = result.file + (f", series {result.series}" if result.series else "")
    if result.error:
        yield f"{name}: error: {result.error.removeprefix(f'{result.file}: ')}"
        return
    source = {"device": "the device", "masks": "the given masks"}.get(str(result.layers))
    source = source or f"{result.pack}, on {result.backend} in {result.precision}"
    count = f"{result.scans} B-scan{'s' * (result.scans > 1)}"
    yield f"{name}: {result.eye} eye, {count} ({', '.join(result.patterns)}), layers from {source}"
    for profile in result.circles_um:
        yield _profile(f"cpRNFL {profile.diameter_mm:.1f} mm", profile)
    if result.mrw_um:
        yield _profile("BMO-MRW", result.mrw_um)
    lamina = (result.lamina_depth_um or {}).get("mean")
    for title, value, unit in (
        ("BMO area", result.bmo_area_mm2, "mm²"),
        ("Cup volume", result.cup_volume_mm3, "mm³"),
        ("Lamina depth", lamina, "µm"),
        *((f"Atrophy {kind}", area, "mm²") for kind, area in (result.atrophy_mm2 or {}).items()),
    ):
        if value is not None:
            yield f"  {title:14} {value:g} {unit}"
    if result.decision:
        scores = (f"{name} {f.probability:.2f}" for name, f in result.findings.items())
        yield f"  {'Decision':14} {result.decision.replace('_', ' ')} ({', '.join(scores)})"
        yield f"  Not screened for: {', '.join(result.not_screened)}"
    for reason in dict.fromkeys(result.unmeasured.values()):
        names = [_NAMES[name] for name, why in result.unmeasured.items() if why == reason]
        yield f"  No {', '.join(names)}: {reason}"


def _profile(title: str, profile: Profile) -> str:
    parts = (f"{k} {'?' if v is None else round(v)}" for k, v in profile.sectors.items())
    return f"  {title:14} {profile.mean:.1f} µm   {'  '.join(parts)}"
