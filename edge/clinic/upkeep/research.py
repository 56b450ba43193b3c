"""A de-identified labelled set, of the visits whose patients agreed to research."""

import csv
import hmac
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from eyedge.clinic.record import visits
from eyedge.clinic.record.captures import ORIGINAL, Capture
from eyedge.clinic.record.database import now
from eyedge.clinic.record.store import Store
from eyedge.clinic.record.visits import Visit
from eyedge.clinic.refusal import RefusedError
from eyedge.clinic.upkeep.drives import require_elsewhere
from eyedge.clinic.words import later
from eyedge.imaging import load_view
from eyedge.imaging.decode import ImageFile
from eyedge.imaging.encode import save_picture
from eyedge.text import inert

_SIDE = 1024
_SPLITS = ["train"] * 14 + ["val"] * 3 + ["test"] * 3
_OLDEST = 90  # a greater age singles a person out


class Exported(BaseModel):
    folder: str
    images: int


def export(store: Store, actor: str, drive: Path) -> Exported:
    """Write `labels.csv` and `images/`. A patient always has the same pseudonym and split."""
    require_elsewhere(store, drive)
    with store.change(actor) as change:
        change.set("pseudonym_key", key := change.setting("pseudonym_key") or secrets.token_hex(32))
        query = "SELECT id FROM visits WHERE research_consent AND state = 'finished'"
        numbers = [row["id"] for row in change.rows(query)]
    folder = drive / f"eyedge-labelled-{now():%Y%m%d-%H%M%S}"
    (folder / "images").mkdir(parents=True)
    try:
        with store.files_lock:
            rows = [row for number in numbers for row in _rows(store, number, key, folder)]
        if not rows:
            raise RefusedError("nothing", later("No finished visit has consent to research."))
        with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
            writer.writeheader()
            writer.writerows(sorted(rows, key=lambda row: str(row["file"])))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    with store.change(actor) as change:
        change.audit("research.exported", images=len(rows))
    return Exported(folder=str(folder), images=len(rows))


def _rows(store: Store, number: int, key: str, folder: Path) -> Iterator[dict[str, object]]:
    def pseudonym(of: object) -> str:
        return hmac.digest(key.encode(), str(of).encode(), "sha256").hex()[:16]

    with store.read() as reading:
        visit = visits.get(reading, number)
    patient = pseudonym(visit.patient.uid)
    for capture in visit.captures:
        if not capture.result.quality.shows_retina:
            continue
        # Only the fundus is kept, which leaves out EXIF and any text beside it.
        original = ImageFile(Path(ORIGINAL), store.image(capture.files[ORIGINAL]))
        if view := load_view(original, _SIDE):
            save_picture(view.pixels, folder / (file := f"images/{pseudonym(capture.uid)}.png"))
            split = _SPLITS[int(patient, 16) % len(_SPLITS)]
            yield {"file": file, "patient": f"p{patient}", "split": split, **_facts(visit, capture)}


def _facts(visit: Visit, capture: Capture) -> dict[str, object]:
    """Labels come from the clinician alone. The engine's outputs end in `_score`."""
    birth, review, findings = visit.patient.birth_date, visit.review, capture.result.findings
    age = birth and min(_OLDEST, int((visit.opened_at.date() - birth).days / 365.25))
    graded = review.findings.get(capture.eye, {}) if review and capture.eye else {}
    return {
        "eye": capture.eye,
        "age": age,
        "sex": visit.patient.sex,
        "camera": inert(capture.camera),
        "patient_referred": review and int(review.decision == "refer"),
        **{name: int(graded[name]) if name in graded else None for name in findings},
        "quality_score": capture.result.quality.score,
        **{f"{name}_score": finding.probability for name, finding in findings.items()},
    }
