import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms.v2 import functional

from eyedge.imaging import Preprocess

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_it_is_what_torchvision_gives_a_network_in_training(healthy, method):
    crop = healthy[50:-51]
    square = functional.pad(torch.tensor(crop).permute(2, 0, 1), [0, 50, 0, 51])
    mode = functional.InterpolationMode(method)
    wanted = functional.normalize(functional.resize(square, [448, 448], mode) / 255, MEAN, STD)

    got = Preprocess(448, method, MEAN, STD)(crop)

    assert got.dtype == np.float32
    np.testing.assert_allclose(got, wanted[None], atol=2.01 / 255 / min(STD))


@given(st.integers(1, 900), st.integers(32, 520), st.sampled_from(["bilinear", "bicubic"]))
def test_the_fast_resize_matches_the_definition(size, side, method):
    pytest.importorskip("cykooz_resizer")
    from eyedge.imaging.fast_resize import fast_resize

    noise = np.random.default_rng(size).integers(256, size=(size, size, 3), dtype=np.uint8)
    preprocess = Preprocess(side, method, MEAN, STD)
    levels = np.abs(fast_resize(preprocess, noise).astype(int) - preprocess.resize(noise))
    assert levels.max() <= 2
    assert levels.mean() < 0.03
