"""Each released format of the record, as that release wrote it, and what it answered then."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

CHARTS = {"format-2": "552e3aca83310b0d696857e047844f0d055b1d540e8723c110d6353f7325e6ca"}


def _holds(now, then):
    """Later releases may add fields."""
    if isinstance(then, dict):
        return all(_holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(_holds, now, then))
    return now == then


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_released_record_opens_whole_and_its_open_visit_can_go_on(serve, tmp_path, name):
    stored = Path(__file__).with_name(name)
    api = serve(folder=shutil.copytree(stored, tmp_path / "old"), set_up=False).api.sign_in()
    answers = json.loads(stored.with_suffix(".json").read_text())
    for call, then in answers.items():
        assert _holds(api(call), then), call
    for capture in answers["GET /visits/1"]["captures"]:
        for kind, digest in capture["files"].items():
            data = api(f"GET /captures/{capture['id']}/files/{kind}")
            assert hashlib.sha256(data).hexdigest() == digest
    for attached in answers["GET /visits/1"].get("oct", []):
        chart = api(f"GET /oct/{attached['id']}/chart.png")
        assert hashlib.sha256(chart).hexdigest() == CHARTS[name]
    api.upload("shifted", 2, "right")
    assert len(api("GET /visits/2")["captures"]) == 1
