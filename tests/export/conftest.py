"""Small real timm networks, with heads fitted to tell painted lesions from none."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from eyedge.evaluation.artefacts import blur
from eyedge.export.golden import paint_lesions
from eyedge.imaging import Preprocess, crop_fundus

RECIPE = """
name = "trial"
version = "1.0"
min_fundus_px = 128
not_screened = ["nevus"]

[calibration]
images = "images"

[[models]]
name = "spots"
role = "detector"
architecture = "test_resnet"
checkpoint = "test_resnet.safetensors"
activation = "sigmoid"
outputs = ["lesions", "haze"]
preprocess = { side = 96, filter = "bicubic", mean = [0.5, 0.4, 0.3], std = [0.3, 0.2, 0.2] }
licence = "CC0"
origin = "Made by the tests."
thresholds = { lesions = 0.5, haze = 0.5 }
"""
PREPROCESS = Preprocess(96, "bicubic", (0.5, 0.4, 0.3), (0.3, 0.2, 0.2))


@pytest.fixture(scope="session")
def workshop(tmp_path_factory, healthy):
    """A folder of labelled images, and a CNN and a ViT fitted to them."""
    folder = tmp_path_factory.mktemp("workshop")
    (folder / "images").mkdir()
    rows, inputs, targets = ["file,split,lesions,haze"], [], []
    for index in range(32):
        lesions, haze = index % 2, index % 4 == 3
        eye = np.asarray(Image.fromarray(healthy).resize((320, 320)).rotate(index / 2))
        eye = blur(paint_lesions(eye) if lesions else eye, 12 if haze else 0.1)
        Image.fromarray(eye).save(folder / f"images/{index}.png")
        rows.append(f"images/{index}.png,val,{lesions},{haze:d}")
        inputs.append(PREPROCESS(crop_fundus(eye)))
        targets.append([lesions, haze])
    (folder / "labels.csv").write_text("\n".join(rows))

    inputs, targets = torch.tensor(np.concatenate(inputs)), torch.tensor(targets).float()
    for name, arguments in {"test_resnet": {}, "test_vit": {"img_size": 96}}.items():
        torch.manual_seed(0)
        network = timm.create_model(name, num_classes=2, **arguments)
        optimiser = torch.optim.Adam(network.parameters(), 3e-3 if "resnet" in name else 1e-3)
        for _ in range(80):
            optimiser.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(
                network(inputs), targets
            ).backward()
            optimiser.step()
        save_file(network.state_dict(), folder / f"{name}.safetensors")
    return folder


@pytest.fixture
def export(cli, workshop, tmp_path):
    """Export the recipe with some text replaced. Gives the status, stderr and the pack's path."""

    def export(replacements):
        text = RECIPE
        for old, new in replacements.items():
            assert old in text
            text = text.replace(old, new)
        (tmp_path / "recipe.toml").write_text(text)
        out = tmp_path / "pack"
        status, _, err = cli("export", tmp_path / "recipe.toml", "--inputs", workshop, "--out", out)
        return status, err, out

    return export


@pytest.fixture
def pytorch_probabilities(workshop):
    """What the checkpoint itself says of an image, with no help from the exporter."""

    def probabilities(name, file):
        arguments = {"img_size": 96} if "vit" in name else {}
        checkpoint = workshop / f"{name}.safetensors"
        network = timm.create_model(name, num_classes=2, checkpoint_path=checkpoint, **arguments)
        tensor = PREPROCESS(crop_fundus(np.asarray(Image.open(file))))
        return network.eval()(torch.tensor(tensor)).sigmoid()[0].tolist()

    return probabilities
