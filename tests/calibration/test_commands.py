"""`eyedge parity` and `eyedge calibrate`, on the bundled pack."""

import json
import re

import numpy as np
import onnx_ir as ir
import pytest

from eyedge import Screener
from eyedge.calibration.int8 import shift_logits
from eyedge.calibration.photographs import Photographs
from eyedge.evaluation.labels import LabelledSet
from eyedge.pack import Pack

INT8_DR = ("--precision", "int8", "--finding", "dr")


def _report(folder):
    return json.loads((folder / "parity.json").read_text())


def test_parity_resumes_after_an_interruption_and_writes_one_page(
    cli, short_study, tmp_path, monkeypatch
):
    crop, crops = Photographs.crop, []

    def interrupted_once(photographs, row):
        crops.append(row)
        if len(crops) == 80:
            raise KeyboardInterrupt
        return crop(photographs, row)

    monkeypatch.setattr(Photographs, "crop", interrupted_once)
    assert cli("parity", short_study, *INT8_DR, "--report", tmp_path)[0] == 130
    status, out, _ = cli("parity", short_study, *INT8_DR, "--report", tmp_path)
    assert status == 0, out
    assert len(crops) == 2 * 52 + 1  # nothing was computed twice
    assert {file.name for file in tmp_path.iterdir()} == {"parity.html", "parity.json"}
    report = _report(tmp_path)
    assert (report["passed"], report["patients"], len(report["photographs"])) == (True, 26, 52)
    assert "detector.int8-cpu.onnx" in [each["subject"] for each in report["comparisons"]]
    links = re.findall(r'(?:src|href)="(.{1,5})', (tmp_path / "parity.html").read_text())
    assert "data:" in links
    assert all(link.startswith(("data:", "#")) for link in links)


def test_parity_fails_a_graph_that_the_golden_check_lets_by(
    cli, short_study, edited_pack, tmp_path
):
    def drift(manifest, folder):
        model = ir.load(graph := folder / "detector.fp16.onnx")
        shift_logits(model, np.full((1, 8), 0.3, np.float32))
        graph.write_bytes(ir.to_proto(model).SerializeToString())

    options = ("--pack", edited_pack(drift), "--precision", "fp16", "--finding", "dr")
    status, out, _ = cli("parity", short_study, *options, "--report", tmp_path / "report")
    assert status == 1
    assert re.search("FAIL detector.fp16.onnx.*probability moved", out)
    assert not _report(tmp_path / "report")["passed"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("parity", "--finding", "gout"), "has no ['gout']"),
        (("parity", "--split", "val"), "short.csv: its splits are []"),
        (("parity", "--backend", "onnxruntime", "--precision", "fp32"), "is the reference"),
        (("calibrate", "--sensitivity", "90"), "at most 1"),
        (("calibrate", "--version", Pack().manifest.version), "could not tell the new pack"),
        (("calibrate", "--out", "new", "--report", "new/report"), "shows patients"),
    ],
)
def test_a_wrong_call_names_its_cause(cli, short_study, tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    status, _, err = cli(*words, short_study)
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert cause in err


def test_calibrate_meets_its_targets_when_the_new_pack_screens(cli, short_study, tmp_path):
    out = tmp_path / "site"
    status, printed, err = cli(
        "calibrate", short_study, "--sensitivity", "dr=0.95", "--specificity", "0.5", "--out", out
    )
    assert status == 0, err
    assert re.search(r"amd .* no labels, so unchanged", printed)
    old, new = (pack.manifest.detectors[0].outputs for pack in (Pack(), Pack(out)))
    assert new[1:] == old[1:]
    labelled = LabelledSet.read(short_study, None)
    with Screener(out) as screener:
        results = list(screener.screen_many(labelled.files))
    sick, findings = labelled.column("dr") == 1, [result.findings["dr"] for result in results]
    assert np.mean([finding.positive for finding in findings], where=sick) >= 0.95
    assert np.mean([finding.probability for finding in findings]) == pytest.approx(0.5, abs=0.02)
    assert results[0].pack.endswith("+site")
    assert _report(tmp_path / "site-report")["passed"]
