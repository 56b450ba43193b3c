"""Small real networks that tell painted lesions and haze from none.

`python -m tests.export.workshop` trains them again, as a change to the study calls for.
"""

import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from eyedge.evaluation.labels import LabelledSet
from eyedge.imaging import SAMPLE, Preprocess, load_view
from tests.conftest import make_study

FOLDER = Path(__file__).with_name("checkpoints")
INPUT = {"side": 96, "filter": "bicubic", "mean": (0.5, 0.4, 0.3), "std": (0.3, 0.2, 0.2)}


def examples_of(study):
    """The study as network inputs, and its labels."""
    labelled, preprocess = LabelledSet.read(study, None), Preprocess(**INPUT)
    inputs = np.concatenate([preprocess(load_view(file, 224).pixels) for file in labelled.files])
    labels = np.column_stack([labelled.column(name) for name in ("dr", "haze")])
    return torch.tensor(inputs), torch.tensor(labels).float()


def train(examples):
    for name, arguments in {"test_resnet": {}, "test_vit": {"img_size": 96}}.items():
        torch.manual_seed(0)
        network = timm.create_model(name, num_classes=2, **arguments)
        optimiser = torch.optim.Adam(network.parameters(), 3e-3 if "resnet" in name else 1e-3)
        for step in range(180):
            inputs, labels = (part[step % 3 * 32 :][:32] for part in examples)
            optimiser.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(network(inputs), labels).backward()
            optimiser.step()
        state = {k: v.half() if v.ndim > 1 else v for k, v in network.state_dict().items()}
        save_file(state, FOLDER / f"{name}.safetensors")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        healthy = np.asarray(Image.open(SAMPLE).resize((700, 700)))
        train(examples_of(make_study(Path(scratch), healthy)))
