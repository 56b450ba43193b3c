"""Patients and visits, through the API."""

import hashlib
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest

from eyedge.clinic.record import captures
from eyedge.clinic.record.captures import Screened
from eyedge.evaluation.artefacts import blur
from eyedge.imaging import SAMPLE
from eyedge.imaging.encode import encode_png

BLURRED = ("blurred0", "blurred1", "blurred2")


def test_each_mixture_of_captures_gets_its_result(api):
    patient = api.register()
    for right, left, status in [
        (["healthy"], ["left"], "no_referral"),
        (["blurred0", "healthy"], ["left"], "no_referral"),
        (["diseased"], ["left"], "refer"),
        (["confident", "healthy"], ["left"], "refer"),
        (["healthy"], BLURRED, "ungradable"),
        (["healthy"], [], "incomplete"),
        (["diseased"], [], "refer"),
    ]:
        visit = api.visit(patient, right, left)
        assert (visit["status"], visit["complete"]) == (status, bool(left)), (right, left)
    assert len(api("GET /visits")) == len(api(f"GET /patients/{patient}/visits")) == 7
    assert api("GET /visits?day=2001-01-01") == []
    figures = api("GET /dashboard")
    assert (figures["visits"], figures["referred"], figures["ungradable"]) == (7, 5, 2)
    reasons = {"out_of_focus": 4, "off_centre": 1}
    assert figures["cameras"] == [
        {"name": "upload", "captures": 16, "refused": 5, "reasons": reasons}
    ]
    assert [v["status"] for v in api("GET /reviews")][-2:] == ["no_referral"] * 2


def test_a_capture_keeps_its_original_its_provenance_and_its_heat_maps(api, photographs):
    visit = api.visit(api.register())
    capture = visit["captures"][0]
    files = f"GET /captures/{capture['id']}/files"
    assert api(f"{files}/original") == photographs["diseased"]
    assert capture["files"]["original"] == hashlib.sha256(photographs["diseased"]).hexdigest()
    assert api(f"{files}/heatmap-dr").startswith(b"\xff\xd8")
    assert capture["result"]["pack"] == api("GET /status")["pack"]
    assert 0 < capture["result"]["findings"]["dr"]["threshold"] < 1
    assert "nevus" in visit["not_screened"]


def test_retakes_are_capped_and_a_repeated_upload_is_not_one(api):
    number = api.begin(api.register())
    states = []
    for name in ("blurred0", *BLURRED):
        api.upload(name, number, "right")
        states.append(api(f"GET /visits/{number}")["eyes"]["right"]["state"])
    assert states == ["retake", "retake", "retake", "ungradable"]


def test_a_visit_needs_consent_and_its_turn(api):
    patient = api.register()
    api("POST /visits", {"patient_id": patient, "consent": False}, "invalid")
    api("POST /visits", {"patient_id": 99, "consent": True}, "not_found")
    number = api.begin(patient)
    api("POST /visits", {"patient_id": patient, "consent": True}, "visit_open")
    api(f"POST /visits/{number}/finish", refused="no_captures")
    api.upload("diseased", number, "right")
    api(f"GET /visits/{number}/report.pdf", refused="not_finished")
    assert api(f"POST /visits/{number}/cancel")["status"] == "cancelled"
    assert len(api("GET /inbox")) == 1
    api.upload("left", number, "left", refused="not_open")


def test_one_eye_cannot_stand_for_both(api, healthy):
    number = api.begin(api.register())
    api.upload("left", number, "right")
    again = encode_png(blur(healthy[20:], 0.3))
    api(f"POST /captures?visit_id={number}&eye=left", content=again, refused="same_eye")


def test_a_bad_upload_is_named_and_stores_nothing(running, photographs):
    for content in (b"", b"text", photographs["left"][:9000]):
        answer = running.api("POST /captures?name=IM1.png", content=content, refused="not_screened")
        assert "IM1.png: " in answer["message"]
    assert not any((running.folder / "images").iterdir())


def test_a_clinician_confirms_or_overrides_what_they_saw(api):
    visit = api.visit(patient := api.register())
    api.review(visit, "no_referral", refused="note_needed")
    cleared = api.review(visit, "no_referral", note="Dust on the lens")
    assert (cleared["status"], cleared["decision"]) == ("no_referral", "refer")
    assert api("GET /reviews") == []
    api.review(visit, "refer", refused="stale")
    api.review(api.visit(patient, ["healthy"], []), "no_referral", "eye_missing", note="Fine")


def test_corrections_change_the_result_withdraw_the_sign_off_and_leave_a_trace(api):
    first, second = api.register(), api.register("P2", "Okafor")
    visit = api.review(api.visit(first, ["healthy"]), "no_referral")
    path, stray = f"/visits/{visit['id']}", api.upload("diseased")["id"]
    api(f"PUT /captures/{stray}/place", {"visit_id": visit["id"], "eye": "right"})
    assert [(v["status"], v["review"]) for v in api("GET /reviews")] == [("refer", None)]
    assert api(f"POST {path}/swap-eyes")["eyes"]["left"]["state"] == "refer"
    assert api(f"PUT {path}/patient", {"identifier": "p2"})["patient"]["id"] == second
    api(f"DELETE /captures/{stray}", refused="in_visit")
    api(f"DELETE /captures/{stray}/place")
    assert api(f"GET {path}")["status"] == "no_referral"
    trail = [(entry["action"], entry["actor"]) for entry in api(f"GET {path}/trail")]
    actions = ["capture.moved", "visit.moved", "visit.swapped", "review.withdrawn", "capture.moved"]
    assert trail[:5] == [(action, "ada") for action in actions]


def test_a_photograph_in_two_visits_is_pointed_out(api):
    first = api.visit(api.register())
    assert api.visit(api.register("P2"))["captures"][0]["also_in_visit"] == first["id"]


def test_patients_are_found_in_any_script_and_however_they_are_typed(api):
    people = {
        "007": ("Quispe Huamán", "Rosa"),
        "A-12": ("王", "小明"),
        "x%_'": ("الحسن", "فاطمة"),
        "9": ("Παπαδόπουλος", ""),
    }
    for identifier, (family, given) in people.items():
        api.register(identifier, family, given_name=given, birth_date=f"196{len(given)}-01-02")
    for typed, wanted in {
        "rosa HUAMAN": ["007"],
        "\N{FULLWIDTH DIGIT ZERO}07\r\n": ["007"],
        "王小明": ["A-12"],
        "a-12": ["A-12"],
        "فاطمة": ["x%_'"],
        "%": ["x%_'"],
        "ΠΑΠΑΔΟΠΟΥΛΟΣ": ["9"],
        "1964-01-02": ["007"],
        "nobody": [],
    }.items():
        assert [p["identifier"] for p in api("GET /patients", params={"q": typed})] == wanted


def test_likely_duplicates_are_warned_of(api):
    known = {"family_name": "Quispe Huamán", "given_name": "Rosa", "birth_date": "1961-03-04"}
    api.register("00123", **known)
    for change, alike in [
        ({}, True),
        ({"family_name": "Rosa", "given_name": "quispe huaman"}, True),
        ({"family_name": "Kispe Huaman"}, True),
        ({"family_name": "Quispe"}, True),
        ({"birth_date": "1961-04-03"}, True),
        ({"birth_date": None}, True),
        ({"identifier": "1-23", "family_name": "Okafor", "birth_date": None}, True),
        ({"birth_date": "1990-10-10"}, False),
        ({"family_name": "Okafor", "given_name": "Chinedu"}, False),
    ]:
        found = api("POST /patients/duplicates", known | {"identifier": "9"} | change)
        assert len(found) == alike, change
    api("POST /patients", known | {"identifier": "9"}, "duplicate")
    api(
        "POST /patients",
        known | {"identifier": "00123", "not_a_duplicate": True},
        "identifier_taken",
    )


def test_invalid_details_name_their_field(api):
    for field, value in [
        ("family_name", " "),
        ("family_name", "a" * 65),
        ("given_name", "a\x00b"),
        ("given_name", "\u202eabc"),
        ("identifier", "a\\b"),
        ("birth_date", "2999-01-01"),
        ("surname", "misspelt"),
    ]:
        given = {"identifier": "1", "family_name": "A", field: value}
        assert list(api("POST /patients", given, "invalid")["fields"]) == [field]


def test_drift_is_warned_of_only_when_scores_have_left_the_packs_own(running):
    def drifting(logits):
        """Store captures with the given `dr` logits, and ask the dashboard."""
        store, screener = running.clinic.store, running.clinic.screener
        result = screener.screen(SAMPLE)
        with store.change("ada") as change:
            for logit in logits:
                finding = replace(result.findings["dr"], probability=1 / (1 + np.exp(-logit)))
                scored = replace(result, findings={"dr": finding})
                captures.add(change, Screened("Aurora", "", datetime.now(), scored, {}), {})
        return [
            (each["camera"], each["finding"]) for each in running.api("GET /dashboard")["drift"]
        ]

    usual = np.repeat(running.clinic.screener.pack.manifest.detectors[0].deciles[0], 5)
    assert drifting(usual) == []
    assert drifting(np.tile(usual, 3) + 4) == [("Aurora", "dr")]


@pytest.mark.parametrize("statement", ["DELETE FROM audit", "UPDATE audit SET actor = 'x'"])
def test_the_audit_trail_is_append_only(running, statement):
    with closing(sqlite3.connect(running.folder / "clinic.sqlite")) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            connection.execute(statement)
