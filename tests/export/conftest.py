"""Export the networks of `workshop.py`."""

import msgspec
import pytest

from tests.export.workshop import FOLDER, INPUT, examples_of

MODEL = {
    "name": "spots",
    "source": "timm",
    "architecture": "test_resnet",
    "checkpoint": "test_resnet.safetensors",
    "activation": "sigmoid",
    "classes": ["dr", "haze"],
    "preprocess": INPUT,
    "licence": "CC0",
    "origin": "Made by the tests.",
    "thresholds": {"dr": 0.5, "haze": 0.5},
    "precisions": ["fp32"],
}


def without_none(table):
    return {key: value for key, value in table.items() if value is not None}


@pytest.fixture(scope="session")
def examples(study):
    return examples_of(study)


@pytest.fixture(scope="session")
def workshop():
    """A folder that holds the checkpoints of a CNN and a ViT."""
    return FOLDER


@pytest.fixture
def export(cli, workshop, study, tmp_path):
    """Export `MODEL` with some keys changed, or removed by None. Gives status, stderr and pack."""

    def export(*models, **tables):
        recipe = {
            "name": "trial",
            "version": "1.0",
            "min_fundus_px": 128,
            "not_screened": ["nevus"],
            "calibration": {"images": study},
            "models": [without_none(MODEL | changes) for changes in models or [{}]],
        }
        file, out = tmp_path / "recipe.toml", tmp_path / "pack"
        file.write_bytes(msgspec.toml.encode(recipe | tables, enc_hook=str))
        status, _, err = cli("export", file, "--inputs", workshop, "--out", out)
        return status, err, out

    return export
