"""Export a ViT-L/16 saved as RETFound saves one, and print the time and peak memory that takes.

python -m bench.retfound_layout LABELS.csv FOLDER

RETFound's weights are gated. These are ImageNet's, with a head fitted for `abnormal`. The image
sets are small, since they bear on time and not on memory, and the margins are widened to suit: this
measures memory and TensorRT's acceptance, not parity.
"""

import argparse
import multiprocessing
from pathlib import Path

import msgspec
import timm
import torch

from bench.five_cnns import sample
from bench.heads import fit_head
from bench.parity import export
from eyedge.evaluation.labels import LabelledSet
from eyedge.export.adaptor import adapt
from eyedge.export.model_recipe import Input
from eyedge.imaging import load_view

RECIPE = Path(__file__).parents[1] / "recipes/retfound.toml"
WEIGHTS = "vit_large_patch16_224.augreg_in21k_ft_in1k"
IMAGES = {"train": 200, "val": 64}
WIDE_MARGINS = {"decisions_unchanged": 0.8, "mean_change": 0.1, "auc_loss": 0.05, "auc_bound": 0.2}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    folder = arguments.folder
    folder.mkdir(parents=True)
    sample(arguments.labels, folder / "labels.csv", IMAGES)

    recipe = msgspec.toml.decode(RECIPE.read_text().replace("glaucoma", "abnormal"))
    recipe["calibration"]["size"], recipe["models"][0]["fc_norm"] = 32, "once"
    recipe["margins"] = dict.fromkeys(("fp16", "int8"), WIDE_MARGINS)
    (folder / "pack.toml").write_bytes(msgspec.toml.encode(recipe))
    # A child starts with its parent's peak memory, so the parent never holds the network.
    work = (msgspec.convert(recipe["models"][0]["preprocess"], Input), folder)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(save_checkpoint, work)
    print(export(folder / "pack"))


def save_checkpoint(wanted, folder):
    network = timm.create_model(WEIGHTS, pretrained=True, num_classes=2, global_pool="avg").eval()
    train = LabelledSet.read(folder / "labels.csv", "train")
    inputs = (adapt(wanted.on_device(load_view(f, 256).pixels), wanted) for f in train.files)
    abnormal = train.column("abnormal")
    fit_head(network, network.head, inputs, [abnormal, 1 - abnormal])
    state = {key: value.contiguous() for key, value in network.state_dict().items()}
    torch.save({"model": state, "args": argparse.Namespace()}, folder / "checkpoint-best.pth")


if __name__ == "__main__":
    main()
