"""Turn an uploaded OCT file, or a chart of one, into results that a visit can keep."""

import tempfile
from http import HTTPStatus
from pathlib import Path
from typing import Any

from eyedge.clinic.refusal import RefusedError
from eyedge.clinic.words import later
from eyedge.errors import EyedgeError, ImageError
from eyedge.text import printable

_UNSTATED = ": give --"


def measured(
    name: str, data: bytes, scratch: Path, backend: str
) -> list[tuple[dict[str, Any], bytes]]:
    """Each examination's result and chart. The OCT code is loaded only by a clinic that uses it."""
    from eyedge.screening.oct_analyser import OctAnalyser
    from eyedge.screening.oct_result import result_in

    # Zeiss keeps the protocol and the eye in the name, so that must reach the reader.
    plain = "".join(c if c.isascii() and (c.isalnum() or c in "_ .") else "-" for c in name)[-150:]
    try:
        if data.startswith(b"\x89PNG"):
            pairs = [(result_in(data), data)]
        else:
            with (
                tempfile.TemporaryDirectory(dir=scratch) as folder,
                OctAnalyser(None, backend) as analyser,
            ):
                (file := Path(folder, f"_{plain}")).write_bytes(data)
                analyses = analyser.analyse(file)
                for error in filter(None, (each.result.error for each in analyses)):
                    raise ImageError(error.removeprefix(f"{file}: "))
                pairs = [(each.result, each.chart()) for each in analyses]
        if any(result.error or not result.eye for result, _ in pairs):
            raise ImageError("the chart has no result")
    except EyedgeError as error:
        cause, unstated, _ = printable(f"{name}: {error}").rpartition(_UNSTATED)
        message = (
            later("%(cause)s. Measure it with eyedge oct --out, and attach the chart.")
            if unstated
            else later("This could not be measured, and was not saved. %(cause)s")
        )
        status, cause = HTTPStatus.UNPROCESSABLE_ENTITY, cause or printable(f"{name}: {error}")
        raise RefusedError("not_measured", message, status, cause=cause) from error
    return [(result.to_dict() | {"file": printable(name)}, chart) for result, chart in pairs]
