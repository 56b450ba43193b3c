"""Self-contained HTML reports. Each picture in one is a data URL."""

import base64
import functools
import io
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from eyedge.errors import ImageError
from eyedge.evaluation.bootstrap import RESAMPLES
from eyedge.imaging import Pixels, load_view
from eyedge.imaging.encode import encode_jpeg, shrink

BLUE, RED, GREY = "#1f5fa8", "#b3261e", "#8a8f98"


def render(template: Path, **values: object) -> str:
    """Fill in a template that extends `page.html`. Every value is escaped."""
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return pages.get_template(template.name).render(
        resamples=RESAMPLES, thumbnail=thumbnail, **values
    )


def plotted(figure: Figure) -> str:
    """A plot."""
    figure.savefig(data := io.BytesIO(), format="png", dpi=100)
    return _url("png", data.getvalue())


@functools.lru_cache(maxsize=256)
def thumbnail(file: str, side: int = 200) -> str:
    """A photograph's fundus, or nothing if it has none or cannot be read."""
    try:
        view = load_view(file, side)
    except ImageError:
        return ""
    return pictured(shrink(view.pixels, side)) if view else ""


def pictured(pixels: Pixels) -> str:
    """Some pixels."""
    return _url("jpeg", encode_jpeg(pixels))


def _url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
