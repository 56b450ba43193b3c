"""The README's commands, as it has them. `make` and `pip` are CI's and the wheel tests' to run."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from eyedge.imaging import SAMPLE
from tests.edge.oct.test_command import circle_file

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")
COMMANDS = [
    shlex.split(line, comments=True)
    for block in re.findall(r"```sh\n(.*?)```", README, re.DOTALL)
    for line in block.splitlines()
]
SAYS = {
    "live": "No referral",
    "screen": "no referral",
    "oct": "circle.vol",
    "doctor": "will serve",
    "bench": "reproduced",
}
QUICKER = {
    "live": ["--fast"],
    "bench": ["--runs", "1", "--backend", "onnxruntime", "--precision", "fp32", "--warm-only"],
}


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    (tmp_path / "photographs").mkdir()
    for name in ("eye.jpg", "photographs/eye.jpg"):
        shutil.copy(SAMPLE, tmp_path / name)
    (tmp_path / "circle.vol").write_bytes(circle_file())
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("workplace")
@pytest.mark.parametrize("words", [c[1:] for c in COMMANDS if c[0] == "eyedge"], ids=" ".join)
def test_each_command_runs(words):
    command = [sys.executable, "-m", "eyedge", *words]
    if words[0] != "clinic":
        out = subprocess.check_output([*command, *QUICKER.get(words[0], [])], text=True)
        assert SAYS[words[0]].lower() in out.lower()
        return
    with subprocess.Popen([*command, "--port", "0"], stdout=subprocess.PIPE, text=True) as child:
        try:
            page = httpx.get(child.stdout.readline().split()[-1], follow_redirects=True)
        finally:
            child.terminate()
    assert (page.status_code, "demo" in page.text, child.returncode) == (200, True, 0)


@pytest.mark.usefixtures("workplace")
def test_the_python_example_runs():
    [code] = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "no_referral\n"


def test_ci_runs_each_make_command():
    script = (ROOT / ".ci/run").read_text()
    assert [c[1] for c in COMMANDS if c[0] == "make" and f"make {c[1]}" in script] == [
        "demo",
        "test",
    ]


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_each_link_leads_somewhere(page):
    for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
