"""Accounts, sessions, and what the server refuses."""

import io
import re
import ssl
import stat
import subprocess

import httpx
import pytest

from tests.edge.clinic.conftest import ADMIN, PASSWORD, Api, process

OPEN_TO_ALL = {"POST /setup", "POST /session"}
FOR_REVIEWERS = {"GET /reviews", "GET /visits.csv", "POST /visits/1/review"}
FOR_ADMINS = "accounts|audit|backups|destinations|drives|packs|publishers|exports|settings|erasure"
FOR_ADMINS += "|list"


def _as(running, role):
    running.api(
        "POST /accounts", {"name": role, "full_name": role, "role": role, "password": PASSWORD}
    )
    return running.client().sign_in(role)


def test_there_is_no_account_until_the_one_set_up(serve):
    api = serve(set_up=False).api
    api("POST /session", {"name": "admin", "password": "admin"}, "wrong_password")
    api("POST /setup", ADMIN | {"password": "short"}, "invalid")
    assert api("POST /setup", ADMIN)["account"]["role"] == "admin"
    api("POST /setup", ADMIN | {"name": "eve"}, "set_up")


def test_every_documented_call_needs_its_role(running):
    paths = running.api.http.get("/openapi.json").json()["paths"]
    calls = {
        f"{method.upper()} {re.sub('{.*?}', '1', path.removeprefix('/api'))}"
        for path, methods in paths.items()
        for method in methods
    } - OPEN_TO_ALL
    assert len(calls) > 50
    admins = {call for call in calls if re.search(FOR_ADMINS, call)}
    for api, status, denied in [
        (running.client(), 401, calls),
        (_as(running, "operator"), 403, admins | FOR_REVIEWERS),
        (_as(running, "reviewer"), 403, admins),
    ]:
        answers = {
            call: api.http.request(call.split()[0], f"/api{call.split()[1]}").status_code
            for call in sorted(calls, key="DELETE /session".__eq__)
        }
        assert {call for call, answer in answers.items() if answer == status} == denied
        assert max(answers.values()) < 500


def test_a_cookie_needs_its_csrf_token_and_its_own_origin(running):
    browser, patient = running.client(), {"identifier": "1", "family_name": "A"}
    response = browser.http.post("/api/session", json={"name": "ADA ", "password": PASSWORD})
    assert {"HttpOnly", "SameSite=strict"} < set(response.headers["set-cookie"].split("; "))
    token = {"X-CSRF-Token": response.json()["csrf"]}
    browser("POST /patients", patient, "csrf")
    browser("POST /patients", patient, "csrf", headers=token | {"Origin": "http://localhost:1"})
    browser("GET /patients", refused="host", headers={"Host": "clinic.example"})
    browser("POST /patients", patient, headers=token | {"Origin": running.url.rstrip("/")})
    assert browser.http.get("/patients/1").headers["cache-control"] == "no-store"


def test_an_idle_session_locks_however_much_its_page_polls(running):
    for _ in range(2):
        running.wait(400)
        running.api("GET /session")
    for refused in (None, "signed_out"):
        running.wait(400)
        running.api("GET /camera", refused=refused)
    assert running.api.http.get("/patients/1").headers["location"] == "/sign-in"


def test_guessing_is_throttled_even_with_the_right_password(running):
    api = running.client()
    for _ in range(5):
        api("POST /session", {"name": "ada", "password": "guess"}, "wrong_password")
    api("POST /session", {"name": "ada", "password": PASSWORD}, "throttled")
    running.wait(16)
    api.sign_in()


def test_changing_an_account_ends_its_sessions(running):
    nurse, elsewhere = _as(running, "operator"), running.client().sign_in("operator")
    nurse("PUT /session/password", {"current": "wrong", "password": "x" * 10}, "wrong_password")
    nurse("PUT /session/password", {"current": PASSWORD, "password": "x" * 10})
    elsewhere("GET /session", refused="signed_out")
    running.api("PATCH /accounts/operator", {"active": False})
    nurse("GET /session", refused="signed_out")
    nurse("POST /session", {"name": "operator", "password": "x" * 10}, "wrong_password")
    running.api("PATCH /accounts/ada", {"role": "operator"}, "last_admin")


def test_a_forgotten_password_is_reset_at_the_console(serve, cli, monkeypatch):
    running = serve()
    reset = "clinic", "--data", running.folder, "--reset-password", "ada"
    monkeypatch.setattr("sys.stdin", io.StringIO("another password\n" * 2))
    assert "another eyedge clinic is using it" in cli(*reset)[2]
    running.stop()
    assert cli(*reset)[0] == 0
    serve(set_up=False).api.sign_in("ada", "another password")


def test_a_body_past_its_limit_is_refused_whether_or_not_it_says_its_size(api):
    api("POST /patients", content=bytes(70_000), refused="too_large")
    assert api.http.post("/api/patients", content=iter([bytes(70_000)])).status_code == 413


def test_a_fault_is_logged_without_the_patient(api, monkeypatch, caplog):
    def fail(_, text):
        raise KeyError(text)

    monkeypatch.setattr("eyedge.clinic.record.patients.search", fail)
    assert "Quispe" not in api("GET /patients?q=Quispe", refused="fault")["message"]
    assert ("KeyError" in caplog.text, "Quispe" in caplog.text) == (True, False)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--host", "0.0.0.0"], "needs --tls-cert"),
        (["--tls-cert", "a.pem"], "give both"),
        (["--tls-cert", "a.pem", "--tls-key", "b.pem"], "a.pem and b.pem cannot be used"),
        (["--demo", "--data", "x"], "not for real patients"),
        (["--data", "."], "holds notes.txt but no clinic.sqlite"),
        (["--data", "new", "--watch", "."], "lies within the watched folder"),
    ],
)
def test_an_unsafe_start_is_refused(cli, tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").touch()
    status, _, err = cli("clinic", "--port", "0", *words)
    assert (status, cause in err) == (2, True)


def test_an_emptied_database_is_not_taken_for_a_new_clinic(cli, tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "clinic.sqlite").touch()
    status, _, err = cli("clinic", "--port", "0", "--data", tmp_path)
    assert (status, "clinic.sqlite: is empty" in err) == (2, True)


def test_over_tls_files_are_private_and_the_log_names_no_one(tmp_path, photographs, tool):
    certificate, key, folder = tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "clinic"
    make = "req -x509 -newkey rsa:2048 -nodes -subj /CN=clinic -addext"
    names = "subjectAltName=DNS:clinic.local,IP:127.0.0.1"
    command = [tool("openssl"), *make.split(), names, "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    words = "--data", folder, "--tls-cert", certificate, "--tls-key", key
    with (tmp_path / "log").open("w") as log, process(*words, stderr=log, umask=0) as child:
        api = Api(child.url, photographs, verify=ssl.create_default_context(cafile=certificate))
        assert "Secure" in api.http.post("/api/setup", json=ADMIN).headers["set-cookie"]
        visit = api.sign_in().visit(api.register(family_name="Quispe \U00013000"))
        api("GET /patients?q=Quispe", headers={"Host": "clinic.local"})
        api(f"GET /visits/{visit['id']}/dicom.zip")
        with pytest.raises(httpx.TransportError):
            httpx.get(child.url.replace("https", "http"))
        modes = {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.rglob("*"))}
        api.http.close()
    assert modes == {0o600, 0o700}
    assert (tmp_path / "log").read_text() == ""
