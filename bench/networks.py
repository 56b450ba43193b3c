"""The networks that the peers run, in each form that a peer takes."""

from pathlib import Path
from typing import NamedTuple

import msgspec
import timm
import torch

from bench.five_cnns import PUBLISHED
from eyedge.imaging import Preprocess
from eyedge.pack import Pack

IMAGENET = {"filter": "bilinear", "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
BUNDLED = {"quality": "mobilenetv3_small_100", "detector": "mobilenetv3_large_100"}


class Net(NamedTuple):
    """With no `checkpoint` the weights are seeded noise, which takes as long to run."""

    name: str
    architecture: str
    outputs: int
    preprocess: Preprocess
    checkpoint: Path | None = None

    def module(self):
        torch.manual_seed(0)
        given = {"num_classes": self.outputs, "checkpoint_path": self.checkpoint}
        return timm.create_model(self.architecture, **given).eval()

    def graph(self, folder):
        """The FP32 ONNX file, which is exported once."""
        if not (path := folder / f"{self.name}.onnx").exists():
            example = torch.zeros(1, 3, self.preprocess.side, self.preprocess.side)
            names = {"input_names": ["image"], "output_names": ["logits"]}
            torch.onnx.export(self.module(), (example,), path, external_data=False, **names)
        return path


def resnet18():
    return [Net("resnet18", "resnet18", 8, Preprocess(side=448, **IMAGENET))]


def five_cnns(folder):
    """Those of the pack that `bench.five_cnns` made in `folder`, with its weights."""
    return [
        Net(
            each["name"],
            each["architecture"],
            1,
            msgspec.convert(each["preprocess"], Preprocess),
            folder / f"{each['name']}.safetensors",
        )
        for each in PUBLISHED
    ]


def bundled():
    """The bundled pack's gate and detector, as architectures."""
    return [
        Net(model.name, BUNDLED[model.name], len(model.outputs), model.preprocess)
        for model in Pack().manifest.models
    ]
