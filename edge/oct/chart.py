"""Draw an examination: its layers over the B-scans, the TSNIT curves, sector charts and a map."""

import io
from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Wedge

from eyedge.oct import sectors
from eyedge.oct.layers import Layers
from eyedge.oct.measure import Working
from eyedge.oct.scan import Array, BScan, Eye
from eyedge.oct.sectors import Profile

_RNFL, _MEMBRANE, _RIM, _INK = "#38bdf8", "#fb923c", "#fde047", "#1f5fa8"
_Panel = Callable[[Axes], None]


def draw_chart(work: Working, title: str, notes: dict[str, str]) -> bytes:
    """A PNG file, which carries `notes` as text."""
    rows = _rows(work)
    figure = Figure((12, 0.5 + 3.3 * len(rows)))
    figure.suptitle(title, y=1 - 0.1 / figure.get_figheight(), parse_math=False)
    margin = 0.75 / figure.get_figheight()
    grid = figure.add_gridspec(
        len(rows), 3, width_ratios=(4, 4, 3), left=0.05, right=0.99, top=1 - margin,
        bottom=0.65 * margin, hspace=0.38, wspace=0.2,
    )  # fmt: skip
    for row, panels in enumerate(rows):
        for column, panel in enumerate(panels):
            panel(figure.add_subplot(grid[row, column]))
    figure.savefig(data := io.BytesIO(), format="png", dpi=100, metadata=notes)
    return data.getvalue()


def _rows(work: Working) -> list[list[_Panel]]:
    """A row for the RNFL and one for the rim, as far as the examination has them."""
    of, found, eye = (
        dict(zip(work.scans.bscans, work.layers, strict=True)),
        work.found,
        work.scans.eye,
    )
    rows: list[list[_Panel]] = []
    if circle := work.scans.usual_circle:
        rows.append([partial(_overlay, work, circle, of[circle], "Circle scan")])
    elif work.volume:
        rows.append([partial(_thickness_map, work)])
    if found.cprnfl_um and work.rnfl_curve is not None:
        name = f"RNFL at {found.cprnfl_um.diameter_mm} mm"
        rows[0] += [partial(_curve, work.rnfl_curve, name), partial(_wheel, found.cprnfl_um, eye)]
    if lines := [scan for scan in of if not scan.diameter]:
        line = lines[len(lines) // 2]
        if work.opening:
            line = lines[int(work.opening.inside.sum(axis=1).argmax())]
        rows.append([partial(_overlay, work, line, of[line], f"B-scan {list(of).index(line) + 1}")])
        if found.mrw_um and work.rim_curve is not None:
            rows[-1] += [
                partial(_curve, work.rim_curve, "BMO-MRW"),
                partial(_wheel, found.mrw_um, eye),
            ]
    return rows


def _overlay(work: Working, scan: BScan, layers: Layers, title: str, axes: Axes) -> None:
    rows, columns = scan.pixels.shape
    extent = (0, columns * scan.step, rows * scan.depth, 0)
    axes.imshow(scan.pixels, "gray", vmin=0, vmax=255, extent=extent, aspect="auto")
    along = (np.arange(columns) + 0.5) * scan.step
    axes.plot(along, layers.surface, color=_RNFL, linewidth=0.8, label="RNFL")
    axes.plot(along, layers.surface + layers.rnfl, color=_RNFL, linewidth=0.8)
    axes.plot(
        along, layers.membrane, "--", color=_MEMBRANE, linewidth=0.9, label="Bruch's membrane"
    )
    for margin in work.margins.get(scan, ()):
        axes.plot(*np.transpose([margin.end, margin.nearest]), "o-", color=_RIM, markersize=3)
    axes.legend(loc="lower left", fontsize=8)
    axes.set(title=title, xlabel="mm", xlim=extent[:2], ylim=extent[2:])


def _thickness_map(work: Working, axes: Axes) -> None:
    assert work.volume is not None
    x, y = work.volume.places.transpose(2, 0, 1)
    shown = axes.pcolormesh(x, y, 1000 * work.volume.map("rnfl"), vmin=0, vmax=250, cmap="viridis")
    axes.figure.colorbar(shown, ax=axes)
    if work.opening:
        axes.contour(x, y, work.opening.inside, [0.5], colors=_MEMBRANE)
        around = sectors.ANGLES * np.pi / 180
        ring = work.opening.ellipse.centre[:, None] + 1.7 * np.array(
            [np.cos(around), np.sin(around)]
        )
        axes.plot(*ring, color="white", linewidth=0.8)
    axes.set(title="RNFL thickness, µm", xlabel="mm", aspect=1, ylim=(y.max(), y.min()))


def _curve(curve: Array, title: str, axes: Axes) -> None:
    axes.plot(sectors.ANGLES, 1000 * curve, color=_INK)
    axes.set_xticks(range(0, 361, 90), list("TSNIT"))
    axes.set(title=title, ylabel="µm", xlim=(0, 360), ylim=(0, max(200, 1100 * np.nanmax(curve))))
    axes.grid(alpha=0.3)


def _wheel(profile: Profile, eye: Eye, axes: Axes) -> None:
    """As the fundus is seen. It is not coloured, since there is no normal range to colour by."""
    for name, bounds in sectors.SECTORS.items():
        start, end = bounds if eye == "left" else (180 - bounds[1], 180 - bounds[0])
        axes.add_patch(Wedge((0, 0), 1, start, end, width=0.62, color="#e8eef6", ec="white", lw=3))
        middle, value = np.radians(start + (end - start) % 360 / 2), profile.sectors[name]
        text = f"{name}\n{'?' if value is None else round(value)}"
        axes.text(0.7 * np.cos(middle), 0.7 * np.sin(middle), text, ha="center", va="center")
    axes.text(0, 0, f"G\n{profile.mean:.0f}", ha="center", va="center", weight="bold", size=13)
    axes.set(xlim=(-1, 1), ylim=(-1, 1), aspect=1, title="Sectors, µm")
    axes.set_axis_off()
