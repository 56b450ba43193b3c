"""The parity gate on real engines: of the bundled pack, or of those that `--gate` names."""

import pytest


@pytest.mark.parametrize(
    "gpu", ["jetson", pytest.param("real", marks=pytest.mark.gpu)], indirect=True
)
def test_engines_pass_the_gate_and_have_int8_layers(gpu, cli, study, tmp_path, request):
    for pack, labels in request.config.getoption("--gate") or [(None, study)]:
        options = ["--backend", "tensorrt", *(["--pack", pack] if pack else [])]
        judged = [] if pack else ["--finding", "dr", "--precision", "int8"]
        status, out, err = cli("parity", labels, *options, *judged, "--report", tmp_path)
        assert status == 0, out + err
        assert "int8-tensorrt.onnx on tensorrt" in out
        assert "  int8 " in cli("build", *options)[1]
