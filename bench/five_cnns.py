"""Make a pack of the five published architectures, for timing.

python -m bench.five_cnns LABELS.csv FOLDER

The published weights are not public. These are ImageNet's, with fitted heads. The margins are so
wide that every layer goes to INT8, as in the peers: the pack shows speed, and not parity.
"""

import argparse
import csv
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import timm
from safetensors.torch import save_file

from bench.heads import fit_head
from eyedge.evaluation.labels import LabelledSet
from eyedge.imaging import Preprocess, load_view

RECIPE = Path(__file__).parents[1] / "recipes/five-cnns-train.toml"
PUBLISHED = msgspec.toml.decode(RECIPE.read_bytes())["networks"]
IMAGES = {"train": 120, "val": 56}
WIDE_MARGINS = {"decisions_unchanged": 0.0} | dict.fromkeys(
    ["largest_change", "mean_change", "auc_loss"]
    + [f"{figure}_bound" for figure in ("auc", "sensitivity", "specificity")],
    1.0,
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    folder = arguments.folder
    folder.mkdir(parents=True)
    train = sample(arguments.labels, folder / "labels.csv", IMAGES)
    crops, labels = [load_view(file, 512).pixels for file in train.files], train.column("abnormal")
    recipe = {
        "name": "five-cnns",
        "version": "1",
        "min_fundus_px": 256,
        "not_screened": ["anything: this pack is for timing"],
        "calibration": {"images": "labels.csv", "split": "train", "size": 32},
        "parity": {"images": "labels.csv", "split": "val"},
        "margins": {"int8": WIDE_MARGINS},
        "models": [_model(network, crops, labels, folder) for network in PUBLISHED],
    }
    (folder / "pack.toml").write_bytes(msgspec.toml.encode(recipe))
    export = ["export", folder / "pack.toml", "--out", folder / "pack"]
    subprocess.run([sys.executable, "-m", "eyedge", *export], check=True)


def sample(labels, to, counts):
    """Write a label file with so many images of each split, and return its training set."""
    with to.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["file", "split", "patient", "abnormal"])
        for split, count in counts.items():
            whole = LabelledSet.read(labels.absolute(), split)
            some = whole.take(np.random.default_rng(0).permutation(len(whole.rows))[:count])
            columns = some.files, some.text("split"), some.patients, some.text("abnormal")
            rows.writerows(zip(*columns, strict=True))
    return LabelledSet.read(to, "train")


def _model(published, crops, labels, folder):
    name, preprocess = published["name"], msgspec.convert(published["preprocess"], Preprocess)
    # With the recipe's `a1` weights, a ResNet-50 wholly in INT8 cannot pass the golden check.
    weights = published["architecture"].split(".")[0] + ".tv_in1k"
    network = timm.create_model(weights, pretrained=True, num_classes=1).eval()
    fit_head(network, network.get_classifier(), map(preprocess, crops), [labels])
    state = {key: value.contiguous() for key, value in network.state_dict().items()}
    save_file(state, folder / f"{name}.safetensors")
    return {key: published[key] for key in ("name", "architecture", "preprocess")} | {
        "source": "timm",
        "checkpoint": f"{name}.safetensors",
        "activation": "sigmoid",
        "classes": [name],
        "thresholds": {name: 0.5},
        "precisions": ["fp32", "int8"],
        "licence": "Research",
        "origin": published["architecture"],
    }


if __name__ == "__main__":
    main()
