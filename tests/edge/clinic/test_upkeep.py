"""Backups, erasure, the research export, packs, and a full disk."""

import io
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image

from eyedge.clinic.record import database
from eyedge.clinic.service import Clinic
from eyedge.errors import EyedgeError
from eyedge.evaluation.labels import LabelledSet

PASSPHRASE = "a long passphrase"
FORMAT_1 = Path(__file__).parents[1] / "pack/format-1"


@pytest.fixture
def drive(tmp_path):
    (tmp_path / "usb").mkdir()
    return {"path": str(tmp_path / "usb")}


def _contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def restore(cli, monkeypatch, tmp_path):
    def restore(backup, passphrase=PASSPHRASE):
        monkeypatch.setattr("sys.stdin", io.StringIO(passphrase + "\n"))
        return cli("clinic", "--data", tmp_path / "restored", "--restore", backup["folder"])

    return restore


def test_a_backup_is_encrypted_and_restores_whole(
    api, serve, drive, restore, tmp_path, photographs
):
    visit = api.visit(api.register(family_name="Quispe"))
    api("POST /packs", {"path": str(FORMAT_1)})
    backup = api("POST /backups", drive | {"passphrase": PASSPHRASE})
    everything = b"".join(bytes(path) + data for path, data in _contents(drive["path"]).items())
    digest = visit["captures"][0]["files"]["original"].encode()
    for secret in (b"Quispe", b"SQLite", photographs["left"][5000:5040], digest[:16]):
        assert secret not in everything
    assert (
        api("POST /backups/verify", {"path": backup["folder"], "passphrase": PASSPHRASE}) == backup
    )
    api("POST /backups", drive | {"passphrase": "another passphrase"}, "wrong_passphrase")
    assert "not this backup's passphrase" in restore(backup, "wrong")[2]

    assert restore(backup)[0] == 0
    assert "is not empty" in restore(backup)[2]
    again = serve(folder=tmp_path / "restored", set_up=False).api.sign_in()
    assert again(f"GET /visits/{visit['id']}") == visit
    assert again("GET /captures/1/files/original") == photographs["diseased"]
    assert again("GET /status")["pack"] == "format-one 1"


def test_a_damaged_backup_restores_nothing_and_the_next_one_mends_it(api, drive, restore, tmp_path):
    api.visit(api.register())
    backup = api("POST /backups", sealed := drive | {"passphrase": PASSPHRASE})
    largest = max(_contents(drive["path"]), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-40] + bytes(40))
    api("POST /backups/verify", {"path": backup["folder"], "passphrase": PASSPHRASE}, "damaged")
    assert str(largest) in restore(backup)[2]
    assert not [path for path in tmp_path.iterdir() if "restor" in path.name]
    assert restore(api("POST /backups", sealed))[0] == 0


def test_a_drive_that_is_absent_or_within_the_clinic_is_refused(running, tmp_path):
    for path, code in ((tmp_path / "unplugged", "no_drive"), (running.folder / "images", "inside")):
        running.api("POST /backups", {"path": str(path), "passphrase": PASSPHRASE}, code)


def test_erasure_leaves_no_byte_of_the_patient_and_all_of_the_others(running, drive, photographs):
    api = running.api
    erased, kept = api.register("ID-77123", "Zzyzx"), api.register("P2", "Okafor")
    api.review(api.visit(erased), "refer", note="Has a parrot")
    other = api.visit(kept, ["healthy"])
    before = api("POST /backups", sealed := drive | {"passphrase": PASSPHRASE})

    api(f"POST /patients/{erased}/erasure", {"identifier": "P2"}, "wrong_identifier")
    api(f"POST /patients/{erased}/erasure", {"identifier": "ID-77123"})
    everything = b"".join(_contents(running.folder).values())
    for trace in (b"Zzyzx", b"zzyzx", b"ID-77123", b"parrot", photographs["diseased"]):
        assert trace not in everything
    for capture in other["captures"]:  # one is the same file as the erased patient's
        assert api(f"GET /captures/{capture['id']}/files/original")
    assert api("GET /audit")[0]["action"] == "patient.erased"
    after = api("POST /backups", sealed)
    assert len(_contents(drive["path"])) == after["files"] + 2 < before["files"]


def test_an_erasure_that_a_reader_holds_up_is_completed_by_the_next_change(running):
    patient = running.api.register("ID-77123", "Zzyzx")
    with running.clinic.store.read() as reading:
        reading.value("SELECT count(*) FROM patients")
        running.api(f"POST /patients/{patient}/erasure", {"identifier": "ID-77123"})
    running.api.register()
    assert b"Zzyzx" not in b"".join(_contents(running.folder).values())


def test_a_worn_page_is_called_damage_and_never_replaces_the_last_backup(running, drive):
    api, store = running.api, running.clinic.store
    api.register()
    backup = api("POST /backups", sealed := drive | {"passphrase": PASSPHRASE})
    before = _contents(backup["folder"])
    with store.read() as reading:
        page = reading.value("SELECT rootpage FROM sqlite_master WHERE name = 'patients'")
        size = reading.value("PRAGMA page_size")
    store.database.close()
    with store.database.path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(bytes(size))
    api("GET /patients/1", refused="damaged")
    api("POST /backups", sealed, "damaged")
    assert _contents(backup["folder"]) == before


def test_the_research_export_has_only_those_who_agreed_and_nothing_that_names_them(
    api, drive, healthy, cli
):
    api("POST /research-exports", drive, "nothing")
    patient = api.register("ID-77123", "Zzyzx", birth_date="1901-02-03")
    number, exif, file = api.begin(patient, research_consent=True), Image.Exif(), io.BytesIO()
    exif[0x010E] = "Zzyzx"
    Image.fromarray(healthy).save(file, "JPEG", exif=exif)
    api(f"POST /captures?visit_id={number}&eye=left&name=Zzyzx.jpg", content=file.getvalue())
    api.upload("diseased", number, "right")
    api.review(api(f"POST /visits/{number}/finish"), "refer", findings={"right": {"dr": True}})
    api.visit(api.register("P2"))
    api.visit(withdrawn := api.register("P3"), research_consent=True)
    api(f"DELETE /patients/{withdrawn}/research-consent")

    folder = Path(api("POST /research-exports", drive)["folder"])
    everything = b"".join(path.name.encode() + data for path, data in _contents(folder).items())
    for trace in (b"Zzyzx", b"ID-77123", b"1901-"):
        assert trace not in everything
    split = (folder / "labels.csv").read_text().splitlines()[1].split(",")[2]
    labelled = LabelledSet.read(folder / "labels.csv", split)
    assert dict(zip(labelled.text("eye"), labelled.text("dr"), strict=True)) == {
        "right": "1",
        "left": "",
    }
    assert (len(set(labelled.patients)), labelled.text("age")) == (1, ["90", "90"])
    assert "1 refer" in cli("screen", *labelled.files)[1]


def test_a_pack_is_installed_kept_across_a_restart_and_rolled_back(serve, tmp_path):
    running, zipped = serve(), shutil.make_archive(tmp_path / "pack", "zip", FORMAT_1)
    api, bundled = running.api, running.api("GET /packs")["active"]
    api("POST /packs/rollback", refused="no_previous")
    number = api.begin(api.register())
    api("POST /packs", {"path": zipped}, "visit_open")
    api(f"POST /visits/{number}/cancel")
    assert api("POST /packs", {"path": zipped})["active"] == "format-one 1"
    assert api.upload("diseased")["result"]["findings"].keys() == {"spots"}
    assert api("GET /dashboard")["drift"] is None
    Path(zipped).unlink()
    running.stop()
    api = serve(set_up=False).api.sign_in()
    assert api("GET /status")["pack"] == "format-one 1"
    assert api("POST /packs/rollback")["active"] == bundled


def test_the_console_installs_a_pack_even_over_one_that_is_damaged(cli, tmp_path):
    for _ in range(2):
        assert "format-one 1" in cli("clinic", "--data", tmp_path, "--install-pack", FORMAT_1)[1]
        next(tmp_path.glob("packs/*/gate.fp32.onnx")).write_text("worn out")
        assert "gate.fp32.onnx is damaged" in cli("clinic", "--data", tmp_path, "--port", "0")[2]


def test_a_pack_that_fails_its_golden_check_changes_nothing(running, edited_pack):
    def miscompile(manifest, _):
        manifest["golden"][0]["logits"]["detector"][0] += 5

    before = running.api("GET /packs")
    answer = running.api("POST /packs", {"path": str(edited_pack(miscompile))}, "unusable")
    assert "golden check" in answer["message"]
    assert running.api("GET /packs") == before
    assert not any((running.folder / "packs").iterdir())
    assert running.api.upload("left")["result"]["decision"] == "no_referral"


def test_once_a_key_is_pinned_only_what_it_signed_installs(api, cli, tmp_path):
    pack = shutil.copytree(FORMAT_1, tmp_path / "pack")
    given = {"path": str(pack)}
    key = cli("sign", pack, "--key", tmp_path / "ours.pem", "--new")[1]
    assert "File exists" in cli("sign", pack, "--key", tmp_path / "ours.pem", "--new")[2]
    api("POST /publishers", {"key": key})
    api(f"DELETE /publishers/{key.strip()}", refused="last_key")
    api("POST /packs", {"path": str(FORMAT_1)}, "unsigned")
    manifest = pack / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"threshold": 0.5', '"threshold": 0.4'))
    api("POST /packs", given, "unsigned")
    cli("sign", pack, "--key", tmp_path / "theirs.pem", "--new")
    api("POST /packs", given, "unsigned")
    cli("sign", pack, "--key", tmp_path / "ours.pem")
    assert api("POST /packs", given)["active"] == "format-one 1"


def test_a_filling_disk_is_warned_of_then_refused_and_open_work_can_finish(running, monkeypatch):
    api, free = running.api, [2**30]
    monkeypatch.setattr(running.clinic.store, "free_bytes", lambda: free[0])
    number = api.begin(patient := api.register())
    api.upload("diseased", number, "right")
    assert "nearly full" in api.http.get("/").text
    free[0] = 2**27
    api.upload("left", number, "left", refused="disk_full")
    assert api(f"POST /visits/{number}/finish")["status"] == "refer"
    api("POST /visits", {"patient_id": patient, "consent": True}, "disk_full")


def test_a_disk_that_fills_in_mid_write_is_a_refusal_and_leaves_nothing(running, monkeypatch):
    real, calls = database.Change.insert, []

    def insert(change, table, **columns):
        if table == "files":
            calls.append(table)
            change.run(f"PRAGMA max_page_count = {change.value('PRAGMA page_count')}")
            change.run("INSERT INTO settings VALUES ('filler', zeroblob(100000))")
        return real(change, table, **columns)

    monkeypatch.setattr(database.Change, "insert", insert)
    running.api.upload("left", refused="disk_full")
    assert (calls, running.api("GET /inbox"), _contents(running.folder / "images")) == (
        ["files"],
        [],
        {},
    )


def test_a_database_is_migrated_in_one_step_and_a_newer_one_refused(serve, monkeypatch, tmp_path):
    running = serve()
    running.api.register()
    running.stop()
    script = tmp_path / "next.sql"
    with monkeypatch.context() as upgraded:
        upgraded.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, script])
        script.write_text("DELETE FROM patients; SELECT broken")
        with pytest.raises(EyedgeError, match="no such column") as failed:
            Clinic(running.folder)
        assert failed.traceback  # which keeps the half-made store alive, but not its lock
        script.write_text("ALTER TABLE patients ADD COLUMN village TEXT")
        Clinic(running.folder).close()
    with closing(sqlite3.connect(running.folder / "clinic.sqlite")) as connection:
        assert connection.execute("SELECT identifier, village FROM patients").fetchall() == [
            ("P1", None)
        ]
    with pytest.raises(EyedgeError, match="upgrade eyedge"):
        Clinic(running.folder)
