"""Make the detectors of the parity table: pretrained backbones, each with a fitted linear head.

python -m bench.heads LABELS.csv FOLDER [--images 1600] [NAME ...]
"""

import argparse
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from safetensors.torch import save_file
from sklearn.linear_model import LogisticRegressionCV
from sklearn.preprocessing import StandardScaler
from tqdm import tqdm

from bench.detectors import FINDINGS, WITH_FITTED_HEADS
from eyedge.evaluation.labels import LabelledSet
from eyedge.imaging import Preprocess, load_view


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(WITH_FITTED_HEADS))
    parser.add_argument("--images", type=int, default=1600)
    arguments = parser.parse_intermixed_args()
    train = LabelledSet.read(arguments.labels, "train")
    rows = np.random.default_rng(0).permutation(len(train.files))[: arguments.images]
    views = {row: load_view(file, 512) for row, file in enumerate(train.files) if row in rows}
    crops = {row: view.pixels for row, view in views.items() if view}
    labels = np.stack([train.column(name)[list(crops)] for name in FINDINGS])
    for name in arguments.names:
        source, side = WITH_FITTED_HEADS[name]
        make = _hugging_face if "/" in source else _timm
        make(source, side, list(crops.values()), labels, arguments.folder / name)


def _timm(source, side, crops, labels, out):
    size = {"img_size": side} if "vit" in source else {}
    network = timm.create_model(source, pretrained=True, num_classes=len(FINDINGS), **size).eval()
    config = network.pretrained_cfg
    preprocess = Preprocess(side, "bicubic", config["mean"], config["std"])
    fit_head(network, network.get_classifier(), map(preprocess, tqdm(crops, out.name)), labels)
    state = {key: value.contiguous() for key, value in network.state_dict().items()}
    save_file(state, out.with_suffix(".safetensors"))


def _hugging_face(source, side, crops, labels, out):
    network = transformers.AutoModelForImageClassification.from_pretrained(
        source,
        id2label=dict(enumerate(FINDINGS)),
        label2id={name: index for index, name in enumerate(FINDINGS)},
        problem_type="multi_label_classification",
        ignore_mismatched_sizes=True,
    )
    processor = transformers.AutoImageProcessor.from_pretrained(source)
    preprocess = Preprocess(side, "bilinear", processor.image_mean, processor.image_std)
    fit_head(network, network.classifier, map(preprocess, tqdm(crops, out.name)), labels)
    network.save_pretrained(out)
    processor.save_pretrained(out)


@torch.no_grad()
def fit_head(network, head, inputs, labels):
    """Set each row of `head` by cross-validated logistic regression on what it receives."""
    seen = []
    hook = head.register_forward_pre_hook(lambda _, received: seen.append(received[0].float()))
    network.to(memory_format=torch.channels_last)
    with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
        for tensor in inputs:
            network(torch.from_numpy(tensor).contiguous(memory_format=torch.channels_last))
    hook.remove()
    features = torch.cat(seen).numpy()
    scaler = StandardScaler().fit(features)
    # A feature that hardly ever fires must not get a weight without bound.
    scale = np.maximum(scaler.scale_, np.median(scaler.scale_))
    for row, column in enumerate(labels):
        known = ~np.isnan(column)
        fitted = LogisticRegressionCV(
            Cs=np.logspace(-3, -1, 5), cv=3, scoring="neg_log_loss", max_iter=300
        ).fit((features[known] - scaler.mean_) / scale, column[known])
        weights = fitted.coef_[0] / scale
        head.weight[row] = torch.from_numpy(weights)
        head.bias[row] = float(fitted.intercept_[0] - weights @ scaler.mean_)


if __name__ == "__main__":
    main()
