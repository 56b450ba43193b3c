"""The clinic's languages, and its plain words for what the engine reports."""

import functools
import gettext
import io
from datetime import date, datetime
from pathlib import Path
from typing import Literal

from babel.dates import format_date
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po

Language = Literal["en", "es"]
LANGUAGES: dict[Language, str] = {"en": "English", "es": "Español"}
CATALOGUES = Path(__file__).with_name("locale")


def later(message: str) -> str:
    """Mark a message for the catalogues. It is translated where it is shown."""
    return message


@functools.cache
def catalogue(language: Language) -> gettext.NullTranslations:
    """A language's translations, compiled from its source so that the two cannot differ."""
    if language == "en":
        return gettext.NullTranslations()
    compiled = io.BytesIO()
    with (CATALOGUES / f"{language}.po").open("rb") as source:
        write_mo(compiled, read_po(source))
    compiled.seek(0)
    return gettext.GNUTranslations(compiled)


def day_in(language: Language, day: date | datetime) -> str:
    """With the month in letters, since 03/04 is read both ways."""
    return format_date(day, "d MMM y", locale=language)


def name_in(language: Language, code: str) -> str:
    """The words for a decision, eye, role, finding or reason. Any other code stands for itself."""
    return catalogue(language).gettext(NAMES.get(code, code.replace("_", " ")))


NAMES = {
    "refer": later("Refer"),
    "no_referral": later("No referral"),
    "ungradable": later("Ungradable: refer"),
    "incomplete": later("Incomplete: refer"),
    "retake": later("Retake"),
    "missing": later("Not photographed"),
    "open": later("In progress"),
    "cancelled": later("Cancelled"),
    "right": later("Right eye"),
    "left": later("Left eye"),
    "female": later("Female"),
    "male": later("Male"),
    "other": later("Other"),
    "operator": later("Operator"),
    "reviewer": later("Reviewer"),
    "admin": later("Administrator"),
    "live camera": later("Live camera"),
    "watched folder": later("Watched folder"),
    "simulated camera": later("Simulated camera"),
    "visit.sent": later("Sent"),
    "upload": later("Upload"),
    "waiting": later("Waiting"),
    "sent": later("Sent"),
    "dr": later("Diabetic retinopathy"),
    "amd": later("Macular degeneration"),
    "glaucoma": later("Glaucoma"),
    "abnormal": later("Some abnormality"),
    "myopia": later("Pathological myopia"),
    "cataract": later("Cataract"),
    "hypertensive": later("Hypertensive retinopathy"),
    "epiretinal_membrane": later("Epiretinal membrane"),
    "nevus": later("nevus"),
    "tumours": later("tumours"),
    "retinal detachment": later("retinal detachment"),
    "vessel occlusions": later("vessel occlusions"),
    "anything outside the photographed field": later("anything outside the photographed field"),
    "eye pressure": later("eye pressure"),
    "no_fundus": later("No fundus"),
    "not_a_retina": later("Not a retina"),
    "infrared": later("Infrared"),
    "unsupported": later("Unsupported kind of image"),
    "too_small": later("Too small"),
    "off_centre": later("Off-centre"),
    "hazy": later("Hazy"),
    "too_dark": later("Too dark"),
    "too_bright": later("Too bright"),
    "glare": later("Glare"),
    "shadow": later("Shadow or small pupil"),
    "motion": later("Motion"),
    "out_of_focus": later("Out of focus"),
    "poor_quality": later("Poor image"),
    "phenotype": later("Phenotype"),
    "concentric_thinning": later("concentric thinning"),
    "focal_thinning": later("focal thinning"),
    "apon": later("acquired pit"),
    "tilted": later("tilted disc"),
    "extensive_atrophy": later("extensive peripapillary atrophy"),
    "broad_thinning": later("broad thinning"),
    "no_disc": later("Optic disc not in view"),
    "layers.device": later("Layers from the OCT device"),
    "layers.network": later("Layers found by the computer"),
    "layers.masks": later("Layers from supplied masks"),
    "oct.added": later("OCT scan attached"),
    "oct.removed": later("OCT scan removed"),
    "error": later("Could not be screened"),
    "visit.opened": later("Visit opened, with consent"),
    "visit.finished": later("Visit finished"),
    "visit.cancelled": later("Visit cancelled"),
    "visit.reviewed": later("Signed off"),
    "visit.moved": later("Patient corrected"),
    "visit.swapped": later("Eyes swapped"),
    "capture.added": later("Photograph added"),
    "capture.moved": later("Photograph reassigned"),
    "review.withdrawn": later("Sign-off withdrawn by a correction"),
    "report.read": later("Report or export taken"),
}

PLAIN_FINDINGS = {
    "dr": later("changes that diabetes can cause at the back of the eye"),
    "amd": later("age-related wear of the central part of the retina"),
    "glaucoma": later("changes to the eye's nerve that can come from glaucoma"),
    "abnormal": later("something at the back of the eye that looks unusual"),
    "myopia": later("changes from severe short sight"),
    "cataract": later("clouding of the eye's lens (cataract)"),
    "hypertensive": later("changes that high blood pressure can cause"),
    "epiretinal_membrane": later("a thin film on the retina"),
    "nevus": later("a freckle at the back of the eye"),
}
NOTICE = later("For research and evaluation. This is not a medical device.")
