"""Files that say whose they are, lists of patients, and faults of the device."""

import io
import socket
import sqlite3
from contextlib import ExitStack
from datetime import date, datetime, timedelta, timezone

import openpyxl
import pytest

from eyedge.clinic.record import database
from eyedge.clinic.record.store import Store
from eyedge.clinic.service import Clinic
from eyedge.clinic.web.uploads import MOST_WAITING
from eyedge.errors import EyedgeError
from tests.edge.clinic.conftest import until
from tests.edge.disks import no_room
from tests.edge.imaging.formats import HEIC, dicom
from tests.edge.screening.test_faults import failing


def test_dicom_goes_only_to_its_own_patient_and_eye(api, healthy):
    other, own = api.register("P1"), api.register("p2", "Okafor")
    data = dicom(healthy, PatientID="P2", ImageLaterality="L", ManufacturerModelName="Aurora")
    waiting = api("POST /captures", content=data)

    def both_ways(visit, eye, refused):
        place = {"visit_id": visit, "eye": eye}
        api("POST /captures", content=data, params=place, refused=refused)
        api(f"PUT /captures/{waiting['id']}/place", place, refused)

    both_ways(visit := api.begin(other), "left", "other_patient")
    api(f"POST /visits/{visit}/cancel")
    both_ways(visit := api.begin(own), "right", "other_eye")
    both_ways(visit, "left", None)
    assert api(f"GET /visits/{visit}")["eyes"]["left"]["state"] == "no_referral"
    assert waiting["camera"] == "Aurora"
    assert api(f"GET /captures/{waiting['id']}/files/original") == data


def test_erasure_takes_a_dicom_file_in_the_inbox_that_names_the_patient(api, healthy):
    for identifier in ("P1", "P2"):
        api("POST /captures", content=dicom(healthy, PatientID=identifier))
    api(f"POST /patients/{api.register('P1')}/erasure", {"identifier": "P1"})
    assert [each["result"]["patient_id"] for each in api("GET /inbox")] == ["P2"]


def test_the_inbox_cannot_give_one_eye_to_both_sides(api):
    visit = api.begin(api.register())
    api("POST /captures", content=HEIC.read_bytes(), params={"visit_id": visit, "eye": "left"})
    place = {"visit_id": visit, "eye": "right"}
    api(f"PUT /captures/{api.upload('left')['id']}/place", place, "same_eye")
    api(f"PUT /captures/{api.upload('healthy')['id']}/place", place)


def _workbook():
    book = openpyxl.Workbook()
    rows = [["Camp"], [], ["ID", "Family name", "Birth date", "Sex"]]
    for row in (*rows, ["007", "Ñúñez", date(1961, 3, 14), "F"], [8, "Li", date(1954, 11, 2)]):
        book.active.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def _list(api, text, name="list.csv", **options):
    data = text.encode() if isinstance(text, str) else text
    return api("POST /patients/list", content=data, params={"name": name}, **options)


def test_a_list_registers_the_same_patients_however_it_was_saved(api):
    plain = "id,family_name,birth_date,sex\n007,Ñúñez,{},female\n8,Li,{},"
    assert _list(api, _workbook(), "list.xlsx") == {"added": 2, "known": 0}
    for text in (
        "\ufeffCamp\r\nId;FAMILY NAME ;Birth Date\r\n7;Ñúñez;14.03.1961\r\n;;\r\n8;Li;2.11.1954",
        plain.format("1961-03-14", "1954-11-02 00:00:00"),
        plain.format("3/14/1961", "11/2/1954"),
        plain.format('"March 14th, 1961"', "02-Nov-1954"),
        plain.format("14 de marzo de 1961", "19541102"),
    ):
        assert _list(api, text) == {"added": 0, "known": 2}
    found = [(p["identifier"], p["birth_date"], p["sex"]) for p in api("GET /patients")]
    assert found == [("8", "1954-11-02", None), ("007", "1961-03-14", "female")]


def test_a_doubtful_list_is_named_and_registers_no_one(api):
    for rows, cause in {
        "1,A,01/02/1961": "may be 1961-02-01 or 1961-01-02",
        "1,A,14/03/61": "'14/03/61': write it as",
        "1,A,14/03/1961\n2,B,03/14/1961": "write it as",
        "007,A,\n7,B,": "is, or may be, the ID 007",
        "1,A,\n2,,": "family_name of '2'",
    }.items():
        message = _list(api, f"id,family_name,birth_date\n{rows}", refused="unusable")["message"]
        assert message.startswith("list.csv: ")
        assert cause in message
    assert api("GET /patients") == []


def test_a_back_end_fault_in_mid_visit_costs_nothing(api):
    visit = api.begin(api.register())
    with failing(RuntimeError, times=1):
        assert api.upload("diseased", visit, "right")["result"]["decision"] == "refer"


@pytest.mark.parametrize("back", [timedelta(days=3), timedelta(days=20_800)])
def test_a_clock_that_has_gone_back_is_warned_of_and_stops_no_visit(api, monkeypatch, back):
    assert not api("GET /status")["clock_wrong"]
    then = datetime.now(timezone.utc).replace(microsecond=0) - back
    for module in ("database", "workflow", "captures"):
        monkeypatch.setattr(f"eyedge.clinic.record.{module}.now", lambda: then)
    visit = api.visit(api.register(birth_date="1980-01-01"))
    assert visit["decision"] == "refer"
    assert api(f"GET /visits/{visit['id']}/report.pdf").startswith(b"%PDF")
    assert "clock is wrong" in api.http.get("/").text


def test_a_read_only_record_is_named_and_can_still_be_read(running):
    running.api.register()
    running.clinic.store.database.close()
    connect = sqlite3.connect
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            database.sqlite3,
            "connect",
            lambda path, *more, **named: connect(f"file:{path}?mode=ro", *more, uri=True, **named),
        )
        details = {"identifier": "P2", "family_name": "Li"}
        assert "readonly" in running.api("POST /patients", details, "fault")["message"]
        assert len(running.api("GET /patients")) == 1


def test_a_record_that_a_full_disk_keeps_shut_is_not_called_damaged(tmp_path, monkeypatch):
    Store(tmp_path / "clinic").close()
    monkeypatch.setattr(Store, "free_bytes", lambda _: 0)
    with pytest.raises(EyedgeError, match="clinic: its disk is full"), no_room():
        Store(tmp_path / "clinic")


def test_a_second_clinic_on_one_record_is_refused(running):
    with pytest.raises(EyedgeError, match="another eyedge clinic"):
        Clinic(running.folder)
    assert running.api.register()


def test_too_many_uploads_at_once_are_refused_and_then_taken_again(api):
    url, token = api.http.base_url, api.http.headers["Authorization"]
    head = f"Host: localhost\r\nAuthorization: {token}\r\nContent-Length: 9\r\n\r\n"

    def status():
        return api.http.post("/api/captures", content=b"no picture").status_code

    with ExitStack() as stack:
        for _ in range(MOST_WAITING + 4):
            stalled = stack.enter_context(socket.create_connection((url.host, url.port)))
            stalled.sendall(f"POST /api/captures HTTP/1.1\r\n{head}".encode())
        until(lambda: api.http.get("/api/status").is_success)
        assert status() == 429
    until(lambda: status() == 422)
