"""How often real photographs are called unsupported, and generated other kinds are not.

python -m bench.unsupported LABELS.csv FOLDER...
"""

import sys
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from eyedge import Screener
from eyedge.evaluation.labels import LabelledSet
from eyedge.imaging import find_images, load_view

EYES = 50


def joined(eye, shifts):
    height, width = eye.shape[:2]
    canvas = np.zeros((3 * height, 3 * width, 3), np.uint8)
    for down, across in [(0, 0), *shifts]:
        part = canvas[int((1 + down) * height) :, int((1 + across) * width) :][:height, :width]
        np.maximum(part, eye, out=part)
    x, y, width, height = cv2.boundingRect(canvas.max(axis=2))
    return canvas[y : y + height, x : x + width]


def scanned(eye):
    gains = 0.6, 0.6 * eye[..., 0].mean() / eye[..., 1].mean(), 0
    return cv2.resize((eye * gains).clip(0, 255).astype(np.uint8), None, fx=1.3, fy=1)


KINDS = {
    "red-free, grey": lambda eye: eye[..., [1, 1, 1]],
    "red-free, green": lambda eye: eye * np.uint8([0, 1, 0]),
    "angiogram": lambda eye: ~eye[..., [1, 1, 1]] * (eye.max(axis=2, keepdims=True) > 10),
    "ultra-widefield": scanned,
    "both eyes": lambda eye: np.hstack([eye, eye[:, ::-1]]),
    "two fields": lambda eye: joined(eye, [(0, 0.55)]),
    "five fields": lambda eye: joined(eye, [(0, 0.6), (0, -0.6), (0.6, 0), (-0.6, 0)]),
}


def outcomes(screener, sources):
    return Counter(
        "unsupported" if "unsupported" in result.quality.reasons else result.decision
        for result in screener.screen_many(sources)
    )


def main(labels, *folders):
    files = LabelledSet.read(Path(labels), "test").files
    eyes = [load_view(file, 512).pixels for file in files[:EYES]]
    with Screener(bulk=True) as screener:
        for name, make in KINDS.items():
            print(name, outcomes(screener, (np.ascontiguousarray(make(eye)) for eye in eyes)))
        for name, real in {labels: files, **{f: find_images(Path(f)) for f in folders}}.items():
            print(name, outcomes(screener, real))


if __name__ == "__main__":
    main(*sys.argv[1:])
