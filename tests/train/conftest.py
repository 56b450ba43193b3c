"""Drawn eyes, each with vessels of its own, that tiny networks learn from in seconds."""

import cv2
import msgspec
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

INPUT = {"side": 64, "filter": "bilinear", "mean": (0.5, 0.3, 0.2), "std": (0.3, 0.2, 0.2)}
TINY = {"architecture": "test_resnet", "preprocess": INPUT}


def draw_eye(seed, spots):
    rng, eye = np.random.default_rng(seed), np.full((160, 160, 3), (190, 90, 45), np.uint8)
    for _ in range(14):
        path = rng.uniform(30, 130, 2) + np.cumsum(rng.normal(0, 16, (5, 2)), axis=0)
        cv2.polylines(eye, [path.astype(np.int32)], False, (150, 55, 35), 2, cv2.LINE_AA)
    for _ in range(8 * spots):
        cv2.circle(eye, rng.integers(35, 125, 2).tolist(), 6, (250, 235, 90), -1, cv2.LINE_AA)
    return eye * cv2.circle(np.zeros_like(eye), (80, 80), 76, (1, 1, 1), -1)


@pytest.fixture(scope="session")
def eyes(tmp_path_factory):
    """A label file of 160 eyes, two to a patient, with no splits.

    `spots` can be seen, and is unknown for every fifth eye. `chance` cannot be seen.
    """
    folder = tmp_path_factory.mktemp("eyes")
    rng, rows = np.random.default_rng(0), ["file,patient,sex,spots,chance"]
    for n in range(160):
        Image.fromarray(draw_eye(n, n % 2)).save(folder / f"{n}.png", compress_level=1)
        rows.append(
            f"{n}.png,p{n // 2},{'fm'[n // 2 % 2]},{n % 2 if n % 5 else ''},{rng.integers(2)}"
        )
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder / "labels.csv"


@pytest.fixture
def recipe(tmp_path):
    def recipe(**tables):
        (tmp_path / "recipe.toml").write_bytes(msgspec.toml.encode(tables, enc_hook=str))
        return tmp_path / "recipe.toml"

    return recipe


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """Random features are enough to see large spots by."""
    torch.manual_seed(0)
    file = tmp_path_factory.mktemp("backbone") / "random.safetensors"
    save_file(timm.create_model("test_resnet").state_dict(), file)
    return TINY | {"start": file, "layers": [1, -1]}
