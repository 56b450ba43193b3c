"""Every change to a visit: opening, adding to, finishing, reviewing and correcting it."""

import json
import uuid
from collections.abc import Sequence
from typing import Any, Literal

from eyedge.clinic.record import captures, oct_results, outcome, patients, visits
from eyedge.clinic.record.database import Change, Reading, now
from eyedge.clinic.record.fields import Eye, Given, Name, Note, Number
from eyedge.clinic.record.visits import Verdict, Visit
from eyedge.clinic.refusal import RefusedError
from eyedge.clinic.words import later
from eyedge.screening import Result


class NewVisit(Given):
    """`research_consent` lets its images into the de-identified export."""

    patient_id: Number
    consent: Literal[True]
    research_consent: bool = False


class Place(Given):
    visit_id: Number
    eye: Eye


class SignOff(Given):
    """`revision` is that of the visit as the clinician saw it. An override needs a `note`."""

    revision: int
    decision: Verdict
    note: Note = ""
    findings: dict[Eye, dict[Name, bool]] = {}


def begin(change: Change, new: NewVisit) -> Visit:
    patients.get(change, new.patient_id)
    if other := visits.open_visit(change):
        message = later("Finish or cancel the visit of %(name)s first.")
        raise RefusedError("visit_open", message, name=other.patient.name)
    number = change.insert(
        "visits",
        uid=str(uuid.uuid4()),
        patient_id=new.patient_id,
        state="open",
        opened_at=(opened := now()).isoformat(),
        day=opened.date().isoformat(),
        operator=change.actor,
        research_consent=new.research_consent,
        decision="ungradable",
    )
    change.audit("visit.opened", number, patient=new.patient_id, research=new.research_consent)
    return visits.get(change, number)


def finish(change: Change, number: int) -> Visit:
    """Finishing again changes nothing."""
    if (visit := _standing(change, number)).state == "finished":
        return visit
    if not visit.captures:
        raise RefusedError("no_captures", later("Photograph an eye first, or cancel the visit."))
    change.update("visits", number, state="finished")
    visit = _revise(change, number)
    change.audit("visit.finished", number, decision=visit.decision)
    return visit


def cancel(change: Change, number: int) -> Visit:
    """Its photographs go to the inbox. A finished visit must be emptied first."""
    visit = _standing(change, number)
    if visit.state == "finished" and visit.captures:
        raise RefusedError(
            "finished", later("A finished visit with photographs cannot be cancelled.")
        )
    for capture in visit.captures:
        place(change, capture.id, None)
    change.update("visits", number, state="cancelled")
    change.audit("visit.cancelled", number)
    return _revise(change, number)


def place(change: Change, capture: int, to: Place | None, is_new: bool = False) -> None:
    """Give a capture to an eye of a visit, or with None to the inbox."""
    was = captures.get(change, capture)
    visit, eye = (_standing(change, to.visit_id).id, to.eye) if to else (None, None)
    if (visit, eye) == (was.visit_id, was.eye) and not is_new:
        return
    if to:
        require_fit(change, was.result, to)
    change.update("captures", capture, visit_id=visit, eye=eye)
    for number in {was.visit_id, visit} - {None} or {None}:
        if is_new:
            change.audit("capture.added", number, capture=capture, eye=eye)
        else:
            move = {"before": [was.visit_id, was.eye], "after": [visit, eye]}
            change.audit("capture.moved", number, capture=capture, **move)
        if number:
            _corrected(change, number, misfiled=number == was.visit_id)


def require_fit(reading: Reading, result: Result, to: Place) -> None:
    """Refuse a file whose own header says that it belongs elsewhere."""
    _require_patient(reading, result.patient_id, to.visit_id)
    if result.eye not in (None, to.eye):
        raise RefusedError("other_eye", later("This file says that it is of the other eye."))


def discard(change: Change, capture: int) -> None:
    """Delete a capture that is in the inbox."""
    if captures.get(change, capture).visit_id:
        raise RefusedError("in_visit", later("Move the photograph to the inbox first."))
    change.run("DELETE FROM captures WHERE id = ?", capture)
    change.audit("capture.discarded", capture=capture)


def attach_oct(change: Change, number: int, found: Sequence[tuple[dict[str, Any], bytes]]) -> Visit:
    """Keep each result and its chart. Attaching one again changes nothing."""
    visit = _standing(change, number)
    for result, _ in found:
        _require_patient(change, result["patient_id"], number)
    for added in filter(None, [oct_results.add(change, number, *pair) for pair in found]):
        change.audit("oct.added", number, oct=added)
        visit = _corrected(change, number, misfiled=False)
    return visit


def remove_oct(change: Change, attached: int) -> Visit:
    number = change.row("SELECT visit_id FROM oct_results WHERE id = ?", attached)["visit_id"]
    change.run("DELETE FROM oct_results WHERE id = ?", attached)
    change.audit("oct.removed", number, oct=attached)
    return _corrected(change, number, misfiled=False)


def swap_eyes(change: Change, number: int) -> Visit:
    _standing(change, number)
    other = "CASE eye WHEN 'right' THEN 'left' ELSE 'right' END"
    change.run(f"UPDATE captures SET eye = {other} WHERE visit_id = ?", number)
    change.audit("visit.swapped", number)
    return _corrected(change, number)


def move(change: Change, number: int, patient: int) -> Visit:
    """Give a visit to the patient whom it really was of."""
    before = _standing(change, number).patient.id
    change.update("visits", number, patient_id=patients.get(change, patient).id)
    change.audit("visit.moved", number, before=before, after=patient)
    return _corrected(change, number)


def sign_off(change: Change, number: int, given: SignOff) -> Visit:
    visit = _standing(change, number)
    if visit.state != "finished" or given.revision != visit.revision:
        message = later("This visit has changed since you opened it. Look at it again.")
        raise RefusedError("stale", message)
    overrides = (given.decision == "no_referral") != (visit.decision == "no_referral")
    if given.decision == "no_referral" and not visit.complete:
        raise RefusedError("eye_missing", later("A visit with an eye missing cannot be cleared."))
    if overrides and not given.note:
        raise RefusedError("note_needed", later("Say in the note why you override the result."))
    review = change.insert(
        "reviews",
        visit_id=number,
        reviewer=change.actor,
        at=now().isoformat(),
        decision=given.decision,
        note=given.note,
        findings=json.dumps(given.findings),
    )
    change.update("visits", number, review_id=review)
    change.audit("visit.reviewed", number, decision=given.decision, overrides=overrides)
    return _revise(change, number)


def edit_patient(change: Change, number: int, details: patients.Details) -> patients.Patient:
    """Their visits are sent again, under the new details."""
    before, after = patients.get(change, number), patients.edit(change, number, details)
    for visit in visits.history(change, number) if after != before else ():
        if after.identifier != before.identifier:
            _note_misfiling(change, visit.id)
        _revise(change, visit.id)
    return after


def withdraw_research_consent(change: Change, number: int) -> None:
    patients.get(change, number)
    change.run("UPDATE visits SET research_consent = 0 WHERE patient_id = ?", number)
    change.audit("research_consent.withdrawn", patient=number)


def erase_patient(change: Change, number: int) -> None:
    """Delete a patient with their visits and captures. `Store.sweep` then deletes the files."""
    patient = patients.get(change, number)
    named = "json_extract(result, '$.patient_id')"
    for row in change.rows(f"SELECT id, {named} AS named FROM captures WHERE visit_id IS NULL"):
        if row["named"] and patients.with_identifier(change, row["named"]) == patient:
            discard(change, row["id"])
    for capture in (each for visit in visits.history(change, number) for each in visit.captures):
        for copy in captures.with_original(change, capture.files.get(captures.ORIGINAL, "")):
            if copy.visit_id is None:
                discard(change, copy.id)
    change.run("DELETE FROM patients WHERE id = ?", number)
    change.audit("patient.erased", patient=number)


def _require_patient(reading: Reading, stated: str | None, visit: int) -> None:
    if stated and patients.with_identifier(reading, stated) != visits.get(reading, visit).patient:
        message = later("This file is of the patient with the ID %(id)s, who is not this one.")
        raise RefusedError("other_patient", message, id=stated)


def _standing(change: Change, number: int) -> Visit:
    if (visit := visits.get(change, number)).state == "cancelled":
        raise RefusedError("cancelled", later("This visit has been cancelled."))
    return visit


def _corrected(change: Change, number: int, misfiled: bool = True) -> Visit:
    """A clinician's signature does not carry over to other evidence, or to another patient."""
    if change.value("SELECT review_id FROM visits WHERE id = ?", number):
        change.update("visits", number, review_id=None)
        change.audit("review.withdrawn", number)
    if misfiled:
        _note_misfiling(change, number)
    return _revise(change, number)


def _note_misfiling(change: Change, number: int) -> None:
    if change.value("SELECT 1 FROM delivered WHERE visit_id = ?", number):
        change.update("visits", number, corrected_after_sending=True)


def _revise(change: Change, number: int) -> Visit:
    """Work the result out again, and queue it for every destination in the same transaction."""
    visit = visits.get(change, number)
    change.update(
        "visits",
        number,
        decision="refer" if any(o.refers for o in visit.oct) else outcome.of_patient(visit.eyes),
        complete=all(eye.attempts for eye in visit.eyes.values()),
        revision=visit.revision + 1,
    )
    queued = change.value("SELECT 1 FROM outbox WHERE visit_id = ?", number)
    if visit.state == "finished" or queued:
        change.run(
            "INSERT OR REPLACE INTO outbox (destination_id, visit_id, revision)"
            " SELECT id, ?, ? FROM destinations",
            number,
            visit.revision + 1,
        )
    return visits.get(change, number)
