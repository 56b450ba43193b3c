"""What analysing one OCT examination yields."""

import io
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from PIL import Image

from eyedge.errors import ImageError
from eyedge.imaging.decode import DAMAGE
from eyedge.oct.legend import Label, Mask
from eyedge.oct.measure import Measurements, Working
from eyedge.oct.scan import Eye
from eyedge.screening.result import Decision, Finding

LayerSource = Literal["device", "network", "masks"]
_SOURCES = {
    "device": "the device's layers",
    "network": "a network's layers",
    "masks": "given masks",
}
_NOTE = "eyedge"


class OctResult(Measurements, kw_only=True):
    """`decision` is None unless it is `error`, or a classifier judged a circle scan."""

    file: str
    series: str | None = None
    error: str | None = None
    eye: Eye | None = None
    patient_id: str | None = None
    scans: int = 0
    layers: LayerSource | None = None
    decision: Decision | None = None
    findings: dict[str, Finding] = {}
    not_screened: list[str] = []
    pack: str | None = None
    backend: str | None = None
    precision: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The object that `eyedge oct --format jsonl` writes."""
        return {"file": self.file} | dict(msgspec.to_builtins(self))


@dataclass(frozen=True, eq=False)
class OctAnalysis:
    """A result, with what it was made from. `masks` hold places in `classes`."""

    result: OctResult
    working: Working | None = None
    masks: tuple[Mask, ...] = ()
    classes: tuple[Label, ...] = ()

    def chart(self) -> bytes:
        """The overlays, curves and sector charts, as a PNG file that also carries the result."""
        from eyedge.oct.chart import draw_chart  # matplotlib takes half a second to load

        if self.working is None:
            raise ImageError(self.result.error)
        result = msgspec.structs.replace(self.result, file="")
        title = f"{self.working.scans.eye.capitalize()} eye, from {_SOURCES[str(result.layers)]}"
        return draw_chart(self.working, title, {_NOTE: msgspec.json.encode(result).decode()})


def result_in(chart: bytes) -> OctResult:
    """The result that a chart carries."""
    try:
        image = Image.open(io.BytesIO(chart), formats=["PNG"])
        note = image.info[_NOTE]
        image.verify()
        return msgspec.json.decode(note, type=OctResult)
    except (*DAMAGE, KeyError, msgspec.DecodeError) as error:
        raise ImageError("not a chart that `eyedge oct --out` drew, or a damaged one") from error
