"""Sending to a real Orthanc, and to a FHIR server of the tests' own."""

import io
import json
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import numpy as np
import pytest
from fhir.resources.R4B.bundle import Bundle
from PIL import Image

from eyedge.clinic.exchange.destinations import DicomWeb, UndeliveredError
from eyedge.imaging import SAMPLE
from tests.edge.clinic.conftest import until

# Orthanc keeps one copy of an instance however often it is sent, so each arrival is also logged.
COUNTING = """
function ReceivedInstanceFilter(dicom) print("ARRIVED " .. dicom.SOPInstanceUID) return true end
"""


class Orthanc:
    def __init__(self, program, folder, **settings):
        with (
            socket.create_server(("127.0.0.1", 0)) as web,
            socket.create_server(("127.0.0.1", 0)) as dicom,
        ):
            self.url, self.port = f"http://127.0.0.1:{web.getsockname()[1]}", dicom.getsockname()[1]
        (folder / "count.lua").write_text(COUNTING)
        settings |= {
            "HttpPort": httpx.URL(self.url).port,
            "DicomPort": self.port,
            "DicomCheckCalledAet": True,
            "StorageDirectory": "pacs",
            "LuaScripts": ["count.lua"],
            "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"],
        }
        (folder / "orthanc.json").write_text(json.dumps(settings))
        self._command, self._log = [program, folder / "orthanc.json"], folder / "orthanc.log"

    @contextmanager
    def up(self):
        with self._log.open("a") as log, subprocess.Popen(self._command, stderr=log) as child:
            try:
                until(lambda: self.get("/system"))
                yield
            finally:
                child.terminate()

    def get(self, path):
        with suppress(httpx.TransportError):
            return httpx.get(self.url + path).json()

    def arrivals(self):
        return [
            line.split()[-1] for line in self._log.read_text().splitlines() if "ARRIVED" in line
        ]

    def destination(self, kind):
        if kind == "dicomweb":
            return {"kind": kind, "name": "PACS", "url": f"{self.url}/dicom-web"}
        return {
            "kind": kind,
            "name": "PACS",
            "host": "127.0.0.1",
            "port": self.port,
            "called_title": "ORTHANC",
        }


@pytest.fixture
def orthanc(tool, tmp_path):
    return Orthanc(tool("Orthanc"), tmp_path)


def _drained(api):
    until(lambda: api("POST /outbox/retry") or not api("GET /status")["to_send"])


@pytest.mark.parametrize("kind", ["cstore", "dicomweb"])
def test_orthanc_gets_each_study_exactly_once_across_an_outage_and_a_restart(serve, orthanc, kind):
    running = serve()
    api = running.api
    api("POST /destinations", orthanc.destination(kind))
    with orthanc.up():
        first = api.visit(api.register("P0", "Núñez"))
        _drained(api)
    for number in (1, 2):
        api.visit(api.register(f"P{number}"))
    waiting = until(lambda: [parcel for parcel in api("GET /outbox") if parcel["error"]])
    assert waiting[0]["sent_at"] is None
    running.stop()

    api = serve(set_up=False).api.sign_in()
    with orthanc.up():
        _drained(api)
        studies = orthanc.get("/studies?expand")
        assert sorted(study["PatientMainDicomTags"]["PatientID"] for study in studies) == [
            "P0",
            "P1",
            "P2",
        ]
        assert len(orthanc.arrivals()) == len(set(orthanc.arrivals())) == 9

        api.review(first, "refer")  # adds the signed report, and sends no image again
        _drained(api)
        assert len(orthanc.arrivals()) == orthanc.get("/statistics")["CountInstances"] == 10
        assert orthanc.get("/statistics")["CountStudies"] == 3
        assert api(f"POST /visits/{first['id']}/swap-eyes")["corrected_after_sending"]


def test_an_answer_that_is_lost_makes_no_second_copy(api, orthanc, monkeypatch):
    post, lost = DicomWeb.post, iter([True, False, True])

    def forgetful(*arguments):
        answer = post(*arguments)
        if next(lost, False):
            raise UndeliveredError("the cable was pulled")
        return answer

    monkeypatch.setattr(DicomWeb, "post", forgetful)
    api.visit(api.register())
    with orthanc.up():
        number = api("POST /destinations", orthanc.destination("dicomweb"))
        assert api("GET /outbox") == []
        api(f"POST /destinations/{number}/backlog")
        _drained(api)
        assert (len(orthanc.arrivals()), orthanc.get("/statistics")["CountInstances"]) == (5, 3)


@pytest.mark.parametrize("takes_jpeg", [True, False])
def test_a_jpeg_goes_as_it_is_unless_the_pacs_refuses_that(api, tool, tmp_path, takes_jpeg):
    orthanc = Orthanc(tool("Orthanc"), tmp_path, JpegTransferSyntaxAccepted=takes_jpeg)
    api("POST /destinations", orthanc.destination("cstore"))
    api.photographs = {"jpeg": SAMPLE.read_bytes()}
    with orthanc.up():
        api.visit(api.register(), [], ["jpeg"])
        _drained(api)
        instances = (f"{orthanc.url}/instances/{each}" for each in orthanc.get("/instances"))
        (image,) = (each for each in instances if b"%PDF" not in httpx.get(f"{each}/file").content)
        assert (SAMPLE.read_bytes() in httpx.get(f"{image}/file").content) == takes_jpeg
        shown = Image.open(io.BytesIO(httpx.get(f"{image}/preview").content))
    assert np.abs(np.asarray(shown, int) - np.asarray(Image.open(SAMPLE))).mean() < 1


def test_a_wrong_title_is_shown_and_can_be_put_right_without_losing_the_queue(api, orthanc):
    number = api("POST /destinations", orthanc.destination("cstore") | {"called_title": "WRONG"})
    with orthanc.up():
        api.visit(api.register())
        assert "rejected" in until(lambda: api("GET /outbox")[0]["error"])
        api(f"PUT /destinations/{number}", orthanc.destination("cstore"))
        _drained(api)
        assert orthanc.get("/statistics")["CountStudies"] == 1


def test_a_fhir_server_ends_with_one_report_whatever_happens_on_the_way(api):
    stored, troubles, asked = {}, ["sign-in page", "redirect", "hang up"], []

    class Server(BaseHTTPRequestHandler):
        def do_POST(self):
            bundle = Bundle.model_validate_json(
                self.rfile.read(int(self.headers["Content-Length"]))
            )
            trouble = troubles.pop(0) if troubles else None
            asked.append((self.path, self.headers["Authorization"]))
            for entry in bundle.entry if trouble in (None, "hang up") else ():
                stored[entry.request.ifNoneExist or entry.request.url] = entry.resource
            if trouble != "hang up":
                self.send_response(307 if trouble == "redirect" else 200)
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                self.wfile.write(b"<html>" if trouble else b'{"type": "transaction-response"}')

        def log_message(self, *_):
            pass

    with ExitStack() as stack:
        server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Server))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        address = {
            "url": f"http://127.0.0.1:{server.server_port}/fhir/",
            "authorization": "Bearer hidden.token",
        }
        api(
            "POST /destinations",
            {"kind": "fhir", "name": "EHR", "identifier_system": "urn:h"} | address,
        )
        visit = api.visit(api.register("a|b&c"))
        _drained(api)
        api.review(visit, "refer")
        _drained(api)
    assert asked == [("/fhir", "Bearer hidden.token")] * 5
    assert "hidden.token" not in str(api("GET /destinations")) + api.http.get("/settings").text
    assert next(iter(stored)) == "identifier=urn%3Ah%7Ca%5C%7Cb%26c"
    assert [getattr(resource, "status", "") for resource in stored.values()] == ["", *["final"] * 3]
