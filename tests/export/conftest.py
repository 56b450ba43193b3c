"""Small real networks, trained to tell painted lesions and haze from none."""

import os
import shutil

import msgspec
import numpy as np
import pytest
import timm
import torch
from filelock import FileLock
from safetensors.torch import save_file

from eyedge.evaluation.labels import LabelledSet
from eyedge.imaging import Preprocess, load_view

INPUT = {"side": 96, "filter": "bicubic", "mean": (0.5, 0.4, 0.3), "std": (0.3, 0.2, 0.2)}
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
    """The study as network inputs, and its labels."""
    labelled, preprocess = LabelledSet.read(study, None), Preprocess(**INPUT)
    inputs = np.concatenate([preprocess(load_view(file, 224).pixels) for file in labelled.files])
    labels = np.column_stack([labelled.column(name) for name in MODEL["classes"]])
    return torch.tensor(inputs), torch.tensor(labels).float()


@pytest.fixture(scope="session")
def workshop(tmp_path_factory, examples):
    """A folder that holds the checkpoints of a CNN and a ViT. xdist's workers train them once."""
    own = tmp_path_factory.getbasetemp()
    trained = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "trained"
    with FileLock(f"{trained}.lock"):
        if not (trained / "test_vit.safetensors").exists():
            trained.mkdir(exist_ok=True)
            _train(trained, examples)
    return shutil.copytree(trained, own / "workshop")


def _train(folder, examples):
    for name, arguments in {"test_resnet": {}, "test_vit": {"img_size": 96}}.items():
        torch.manual_seed(0)
        network = timm.create_model(name, num_classes=2, **arguments)
        optimiser = torch.optim.Adam(network.parameters(), 3e-3 if "resnet" in name else 1e-3)
        for step in range(180):
            inputs, labels = (part[step % 3 * 32 :][:32] for part in examples)
            optimiser.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(network(inputs), labels).backward()
            optimiser.step()
        save_file(network.state_dict(), folder / f"{name}.safetensors")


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
