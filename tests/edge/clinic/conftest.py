"""A real clinic, served over a real socket."""

import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import httpx
import pytest
import uvicorn

from eyedge.clinic.service import Clinic
from eyedge.clinic.web.app import create_app
from eyedge.clinic.web.server import Listener
from eyedge.clinic.web.sessions import Sessions
from eyedge.evaluation.artefacts import blur
from eyedge.imaging.encode import encode_png

PASSWORD = "correct horse battery"
ADMIN = {"clinic_name": "Hill clinic", "name": "ada", "full_name": "Ada A", "password": PASSWORD}
COMMAND = [sys.executable, "-m", "eyedge", "clinic", "--port", "0"]


def until(condition, seconds=30):
    """What `condition` returns once that is true."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


@pytest.fixture(scope="session")
def photographs(healthy, diseased):
    """Files' contents. `healthy`, `shifted` and `diseased` are right eyes."""
    eyes = {
        "healthy": healthy[:, ::-1],
        "diseased": diseased[:, ::-1],
        "shifted": healthy[30:, ::-1],
        "left": healthy,
        "confident": diseased[:, :300],
        **{f"blurred{n}": blur(healthy, 4 + n) for n in range(3)},
    }
    return {name: encode_png(pixels.copy()) for name, pixels in eyes.items()}


class Api:
    """A client that expects success unless it is told the `refused` code."""

    def __init__(self, url, photographs, **options):
        self.http, self.photographs = httpx.Client(base_url=url, timeout=60, **options), photographs

    def __call__(self, call, json=None, refused=None, **options):
        method, path = call.split()
        response = self.http.request(method, f"/api{path}", json=json, **options)
        assert (None if response.is_success else response.json()["code"]) == refused, response.text
        is_json = response.headers.get("content-type") == "application/json"
        return response.json() if is_json else response.content

    def sign_in(self, name="ada", password=PASSWORD, set_up=False):
        given = ADMIN if set_up else {"name": name, "password": password}
        token = self("POST /setup" if set_up else "POST /session", given)["token"]
        self.http.cookies.clear()
        self.http.headers["Authorization"] = f"Bearer {token}"
        return self

    def register(self, identifier="P1", family_name="Quispe", **more):
        details = {"identifier": identifier, "family_name": family_name, "not_a_duplicate": True}
        return self("POST /patients", details | more)["id"]

    def begin(self, patient, **more):
        return self("POST /visits", {"patient_id": patient, "consent": True} | more)["id"]

    def upload(self, name, visit=None, eye=None, **options):
        place = {"visit_id": visit, "eye": eye} if visit else {}
        return self("POST /captures", content=self.photographs[name], params=place, **options)

    def visit(self, patient, right=("diseased",), left=("left",), **more):
        """A whole visit."""
        number = self.begin(patient, **more)
        for eye, names in {"right": right, "left": left}.items():
            for name in names:
                self.upload(name, number, eye)
        return self(f"POST /visits/{number}/finish")

    def review(self, visit, decision, refused=None, **more):
        given = {"revision": visit["revision"], "decision": decision} | more
        return self(f"POST /visits/{visit['id']}/review", given, refused)


@pytest.fixture
def serve(tmp_path, photographs):
    """Start a clinic in this process. Its `stop` may be called early."""
    with ExitStack() as started:

        def serve(inputs=(), folder=tmp_path / "clinic", idle=600, set_up=True):
            stack, time_now = started.enter_context(ExitStack()), [0]
            clinic = stack.enter_context(closing(Clinic(folder, inputs)))
            listener = Listener("127.0.0.1", 0, None)
            sessions = Sessions(idle, lambda: time.monotonic() + time_now[0])
            app = create_app(clinic, sessions)
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False))
            thread = threading.Thread(target=server.run, args=([listener.socket],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)

            def client():
                stack.callback((api := Api(listener.url, photographs)).http.close)
                return api

            return SimpleNamespace(
                api=client().sign_in(set_up=True) if set_up else client(),
                client=client,
                clinic=clinic,
                folder=folder,
                url=listener.url,
                stop=stack.close,
                wait=lambda seconds: time_now.insert(0, time_now[0] + seconds),
            )

        yield serve


@pytest.fixture
def running(serve):
    return serve()


@pytest.fixture
def api(running):
    return running.api


@contextmanager
def process(*words, before=(), **options):
    """`eyedge clinic` as its own process, with its `url`. It must stop cleanly when asked to."""
    command = [*before, *COMMAND, *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as child:
        try:
            child.url = child.stdout.readline().split()[-1]
            yield child
        finally:
            child.terminate()
    assert child.returncode == 0
