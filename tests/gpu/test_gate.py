"""The parity gate on real engines: of the bundled pack, or of those that `--gate` names."""

import re

import pytest

from eyedge.pack import PRECISIONS


@pytest.mark.parametrize(
    ("gpu", "precision"),
    [("jetson", "int8")] + [pytest.param("real", p, marks=pytest.mark.gpu) for p in PRECISIONS],
    indirect=["gpu"],
)
def test_engines_pass_the_gate(gpu, needs_int8, cli, short_study, tmp_path, request, precision):
    if precision == "int8":
        needs_int8()
    for pack, labels in request.config.getoption("--gate") or [(None, short_study)]:
        options = ["--backend", "tensorrt", "--precision", precision]
        options += ["--pack", pack] if pack else []
        judged = [] if pack else ["--finding", "dr"]
        status, out, err = cli("parity", labels, *options, *judged, "--report", tmp_path)
        assert status == 0, out + err
        assert re.search(rf"{precision}\S*\.onnx on tensorrt", out)
        assert f"  {precision} " in cli("build", *options)[1]
