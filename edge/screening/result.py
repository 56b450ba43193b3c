"""What screening one photograph yields."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from eyedge.imaging.origin import Eye

Decision = Literal["refer", "no_referral", "retake", "error"]
Reason = Literal[
    "error",
    "no_fundus",
    "not_a_retina",
    "infrared",
    "unsupported",
    "too_small",
    "off_centre",
    "hazy",
    "too_dark",
    "too_bright",
    "glare",
    "shadow",
    "motion",
    "out_of_focus",
    "poor_quality",
    "no_disc",
    "disc_only",
]
ADVICE: dict[Reason, str] = {
    "error": "Not screened",
    "no_fundus": "No fundus in view: aim through the pupil",
    "not_a_retina": "This is not a retina: aim through the pupil",
    "infrared": "Infrared, red-free or an angiogram is unsupported: photograph in colour",
    "unsupported": "Red-free, ultra-widefield or a montage is unsupported: use one colour field",
    "too_small": "The fundus is too small: move closer",
    "off_centre": "Off-centre: bring the whole circle into view",
    "hazy": "Hazy: clean the lens, and ask the patient to blink",
    "too_dark": "Too dark: raise the light",
    "too_bright": "Too bright: lower the light",
    "glare": "Glare: centre on the pupil and adjust the distance",
    "shadow": "Shadow or small pupil: dim the room and centre on the pupil",
    "motion": "Motion: hold the camera still",
    "out_of_focus": "Out of focus: adjust the focus",
    "poor_quality": "Poor image: check the lens, the light and the eyelids",
    "no_disc": "The optic disc is not in clear view: bring it into the picture",
    "disc_only": "Only the disc was examined: photograph the whole fundus",
}
"""What each reason asks of the operator."""


@dataclass(frozen=True)
class Quality:
    """Whether the photograph can be graded. It is `gradable` when there are no `reasons`.

    The first reason is the one to put right first. `sharpness` is None if the pack gives none.
    """

    score: float
    gradable: bool
    reasons: list[Reason]
    sharpness: float | None = None

    @property
    def shows_retina(self) -> bool:
        """Whether the picture is of a retina at all."""
        return not {"error", "no_fundus", "not_a_retina"}.intersection(self.reasons)


@dataclass(frozen=True)
class Finding:
    """One detector output. A `confident` finding refers even in an ungradable photograph."""

    probability: float
    threshold: float
    positive: bool
    confident: bool


@dataclass(frozen=True)
class Phenotype:
    """What kind of disc this is most like. It describes, and takes no part in the decision."""

    label: str
    probabilities: dict[str, float]


@dataclass(frozen=True)
class Result:
    """One input's outcome. `file` is None for an array, and `error` unless that is the decision.

    `eye` and `patient_id` are what a DICOM file says, and None for any other input.
    """

    file: str | None
    decision: Decision
    error: str | None
    quality: Quality
    findings: dict[str, Finding]
    not_screened: list[str]
    pack: str
    backend: str
    precision: str
    phenotypes: dict[str, Phenotype] = field(default_factory=dict)
    eye: Eye | None = None
    patient_id: str | None = None

    @property
    def referring(self) -> list[str]:
        """The findings that are grounds for referral, at this quality."""
        gradable = self.quality.gradable
        return [k for k, f in self.findings.items() if (f.positive if gradable else f.confident)]

    def to_dict(self) -> dict[str, Any]:
        """The object that `eyedge screen --format jsonl` writes."""
        return asdict(self)
