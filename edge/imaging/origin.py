"""What a file says of where its picture came from."""

from datetime import datetime
from typing import Literal, NamedTuple

Eye = Literal["right", "left"]
_EYES: dict[str, Eye] = {
    "r": "right",
    "re": "right",
    "od": "right",
    "right": "right",
    "l": "left",
    "le": "left",
    "os": "left",
    "left": "left",
}


class Origin(NamedTuple):
    """The camera's model and the local time of exposure. Only DICOM gives the other two."""

    camera: str = ""
    taken: datetime | None = None
    eye: Eye | None = None
    patient_id: str | None = None


def eye_named(text: str) -> Eye | None:
    """The eye that a device or a person means, if it is one."""
    return _EYES.get(text.replace(".", "").strip().lower())
