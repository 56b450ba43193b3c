import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

from eyedge.export.golden import paint_lesions
from eyedge.imaging import crop_fundus
from eyedge.screening.heatmap import square_of


@pytest.mark.parametrize("own_maps", [True, False], ids=["class activation", "occlusion"])
@pytest.mark.parametrize("quarter", [np.s_[:320, 320:], np.s_[320:, :320]])
def test_the_heat_lies_on_the_lesions(screener, healthy, quarter, own_maps):
    eye = square_of(crop_fundus(healthy))
    eye[quarter] = paint_lesions(eye, severity=0.6)[quarter]
    examination = screener.examine(eye)
    assert examination.inference.evidence
    if not own_maps:
        inference = examination.inference._replace(evidence={})
        examination = dataclasses.replace(examination, inference=inference)
    tint = examination.heatmaps(["dr"])["dr"][..., 2] - square_of(examination.view.pixels)[
        ..., 2
    ].astype(int)
    assert tint[quarter].clip(0).sum() > (0.6 if own_maps else 0.4) * tint.clip(0).sum()


def test_the_command_draws_each_positive_finding_and_keeps_namesakes_apart(
    cli, save, healthy, diseased, tmp_path
):
    save(diseased, "in/p1/IM1.png"), save(diseased[:, ::-1], "in/p2/IM1.png")
    save(healthy, "in/p3/IM1.png")
    _, out, _ = cli("screen", tmp_path / "in", "--format", "jsonl", "--heatmaps", tmp_path / "maps")
    lines = [json.loads(line) for line in out.splitlines()]
    for line in lines:
        assert line["heatmaps"].keys() == {k for k, f in line["findings"].items() if f["positive"]}
    named = [Path(file) for line in lines for file in line["heatmaps"].values()]
    assert sorted(named) == sorted((tmp_path / "maps").iterdir())
    assert [bool(line["heatmaps"]) for line in lines] == [True, True, False]
