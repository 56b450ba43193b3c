"""The detectors of the parity table, and the recipe that exports each."""

from pathlib import Path
from typing import NamedTuple

import msgspec
import timm

FINDINGS = ["dr", "amd", "glaucoma", "abnormal"]
_OTHER_FINDINGS = ["myopia", "cataract", "hypertensive", "epiretinal_membrane"]


class Detector(NamedTuple):
    """`pretrained` is a name on the Hugging Face hub: in timm's form, or with its owner."""

    pretrained: str
    side: int


DISTILLED = {
    "resnet18": Detector("resnet18", 448),
    "mobilenetv3": Detector("mobilenetv3_large_100", 512),
}
WITH_FITTED_HEADS = {
    "efficientnet-b0": Detector("efficientnet_b0.ra_in1k", 224),
    "resnet50": Detector("resnet50.a1_in1k", 224),
    "inception-299": Detector("inception_v3.tv_in1k", 299),
    "inception-512": Detector("inception_v3.tv_in1k", 512),
    "dino-vits16": Detector("vit_small_patch16_224.dino", 224),
    "dinov2-s": Detector("vit_small_patch14_dinov2.lvd142m", 224),
    "vit-b16": Detector("google/vit-base-patch16-224", 224),
}
DETECTORS = DISTILLED | WITH_FITTED_HEADS


def write_recipe(name, labels: Path, models: Path, to: Path):
    """Calibrate on `train`; fit thresholds and gate on `val`. All else is the default."""
    pretrained, side = DETECTORS[name]
    model = {"name": name, "activation": "sigmoid", "licence": "Research", "origin": pretrained}
    if "/" in pretrained:
        model |= {"source": "huggingface", "checkpoint": str(models.absolute() / name)}
    else:
        config = timm.get_pretrained_cfg(pretrained)
        model |= {
            "source": "timm",
            "architecture": pretrained,
            "checkpoint": str(models.absolute() / f"{name}.safetensors"),
            "classes": FINDINGS + _OTHER_FINDINGS * (name in DISTILLED),
            "findings": {finding: [finding] for finding in FINDINGS},
            "preprocess": {
                "side": side,
                "filter": "bilinear" if name in DISTILLED else "bicubic",
                "mean": config.mean,
                "std": config.std,
            },
        }
    recipe = {
        "name": name,
        "version": "1",
        "min_fundus_px": 256,
        "not_screened": ["anything else"],
        "calibration": {"images": str(labels.absolute()), "split": "train"},
        "findings": {"labels": str(labels.absolute()), "split": "val", "specificity": 0.8},
        "models": [model],
    }
    to.write_bytes(msgspec.toml.encode(recipe))
