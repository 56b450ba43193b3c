"""Time and memory of whole commands, at a usual size and at ten times that.

python -m bench.growth LABELS.csv [screen] [calibrate] [export]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import timm
from PIL import Image
from safetensors.torch import save_file

from bench.five_cnns import sample
from bench.heads import fit_head
from bench.networks import IMAGENET
from eyedge.evaluation.labels import LabelledSet
from eyedge.imaging import Preprocess, load_view

_MEASURED = """
import re, sys, eyedge.cli
status = eyedge.cli.main(sys.argv[1:])
print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1], status)
"""


def screen(labels, folder, times):
    """One file in a hundred is a photograph. The rest are black, so that a run takes a minute."""
    eyes, count = LabelledSet.whole(labels).files, 10_000 * times
    Image.new("RGB", (64, 64)).save(black := folder / "black.png")
    for number in range(count):
        (file := folder / f"in/{number // 1000}/{number}.jpg").parent.mkdir(0o700, True, True)
        file.symlink_to(black if number % 100 else eyes[number // 100].absolute())
    return f"{count:,} files", ["screen", folder / "in", "--out", folder / "out.jsonl"]


def calibrate(labels, folder, times):
    sample(labels, table := folder / "labels.csv", {"train": 100 * times})
    options = ["--split", "train", "--out", folder / "pack"]
    return f"{100 * times:,} photographs", ["calibrate", table, *options]


def export(labels, folder, times):
    """ResNet-18 at 224 px, at every precision."""
    train = sample(labels, folder / "labels.csv", {"train": 100, "test": 60 * times})
    network = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=1).eval()
    preprocess = Preprocess(side=224, **IMAGENET)
    inputs = (preprocess(load_view(file, 224).pixels) for file in train.files)
    fit_head(network, network.get_classifier(), inputs, [train.column("abnormal")])
    save_file(
        {k: v.contiguous() for k, v in network.state_dict().items()}, folder / "a.safetensors"
    )
    model = {"name": "a", "source": "timm", "architecture": "resnet18", "licence": "Research"}
    model |= {"checkpoint": "a.safetensors", "activation": "sigmoid", "classes": ["abnormal"]}
    model |= {"thresholds": {"abnormal": 0.5}, "preprocess": preprocess, "origin": "ImageNet"}
    recipe = {"name": "a", "version": "1", "min_fundus_px": 256, "not_screened": ["anything"]}
    recipe["calibration"] = {"images": "labels.csv", "split": "train", "size": 64}
    recipe |= {"parity": {"images": "labels.csv", "split": "test"}, "models": [model]}
    (folder / "a.toml").write_bytes(msgspec.toml.encode(recipe))
    return f"{60 * times} photographs", ["export", folder / "a.toml", "--out", folder / "pack"]


def main():
    jobs = {job.__name__: job for job in (screen, calibrate, export)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("jobs", nargs="*", default=list(jobs))
    arguments = parser.parse_args()
    for job in arguments.jobs:
        for times in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                size, words = jobs[job](arguments.labels, Path(folder), times)
                command, start = [sys.executable, "-c", _MEASURED, *words], time.perf_counter()
                out = subprocess.check_output(list(map(os.fspath, command)), text=True)
                seconds, (kilobytes, status) = time.perf_counter() - start, out.split()[-2:]
            print(f"{job}, {size}: {seconds:.1f} s, {int(kilobytes) >> 10} MB, status {status}")


if __name__ == "__main__":
    main()
