import subprocess

import msgspec

from eyedge import OctAnalyser
from eyedge.screening import Finding
from eyedge.screening.oct_result import OctAnalysis
from tests.edge.oct.test_command import circle_file


def _attach(api, visit, content, name="eye.vol", **options):
    return api("POST /oct", content=content, params={"visit_id": visit, "name": name}, **options)


def test_a_device_file_is_measured_kept_once_and_erased_with_its_patient(running):
    api = running.api
    visit = api.visit(api.register("<B>7"), right=("healthy",))
    _attach(api, visit["id"], circle_file(patient="P2"), refused="other_patient")
    for _ in range(2):
        after = _attach(api, visit["id"], circle_file(eye="OS", patient="<b>7"), "../<i>.vol")
    (attached,) = after["oct"]
    assert (attached["result"]["eye"], after["status"]) == ("left", "no_referral")
    assert round(attached["result"]["cprnfl_um"]["global"]) == 100
    chart = api(f"GET /oct/{attached['id']}/chart.png")
    patient = api.register("P1")
    api(f"PUT /visits/{visit['id']}/patient", {"identifier": "P1"})
    page = api.http.get(f"/visits/{visit['id']}").text
    assert "100 µm" in page
    assert "under another ID: &lt;b&gt;7" in page
    assert "<i>" not in page
    api(f"POST /patients/{patient}/erasure", {"identifier": "P1"})
    api(f"GET /oct/{attached['id']}/chart.png", refused="not_found")
    assert not any(chart[-500:] in f.read_bytes() for f in running.folder.rglob("*") if f.is_file())


def test_a_chart_that_refers_makes_the_visit_refer_until_it_is_removed(api, tmp_path, tool):
    (file := tmp_path / "a.vol").write_bytes(circle_file())
    (measured,) = OctAnalyser().analyse(file)
    findings = {"glaucoma": Finding(0.9, 0.5, True, True)}
    result = msgspec.structs.replace(measured.result, decision="refer", findings=findings)
    visit = api.review(api.visit(api.register(), right=("healthy",)), "no_referral")
    after = _attach(api, visit["id"], OctAnalysis(result, measured.working).chart(), "chart.png")
    assert (after["status"], after["review"]) == ("refer", None)
    report = api(f"GET /visits/{visit['id']}/report.pdf")
    text = subprocess.run([tool("pdftotext"), "-", "-"], input=report, capture_output=True).stdout
    assert b"An OCT scan needs a closer look" in text
    assert api(f"DELETE /oct/{after['oct'][0]['id']}")["status"] == "no_referral"


def test_what_cannot_be_measured_is_refused_with_its_cause(api, photographs):
    number = api.begin(api.register())
    for name, content, cause in [
        ("a.vol", circle_file()[:9000], "a.vol: damaged, cut short"),
        ("a.vol", circle_file(eye=""), "which eye it is of. Measure it with eyedge oct"),
        ("a.png", photographs["healthy"], "not a chart"),
    ]:
        assert cause in _attach(api, number, content, name, refused="not_measured")["message"]
    assert api(f"GET /visits/{number}")["oct"] == []
    _attach(api, 99, circle_file(), refused="not_found")
