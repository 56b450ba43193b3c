"""What the bundled detector must and must not react to."""

import numpy as np
import pytest

from eyedge.evaluation import cameras
from eyedge.export.golden import paint_lesions


@pytest.mark.parametrize("seed", range(4))
def test_dust_and_reflections_do_not_refer_a_healthy_eye_or_hide_lesions(screener, healthy, seed):
    dirt = [("reflections", 1), ("dust", 1)]
    for eye, decision in ((healthy, "no_referral"), (paint_lesions(healthy, seed), "refer")):
        assert screener.screen(eye).decision == decision
        dirty = cameras.apply(eye, dirt, np.random.default_rng(seed))
        assert screener.screen(dirty).decision == decision
