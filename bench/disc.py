"""How often the disc is found: python -m bench.disc LABELS, a table of file, x, y and diameter."""

import sys
import time
from pathlib import Path

import numpy as np

from eyedge.evaluation.labels import LabelledSet
from eyedge.imaging import load_view


def main(labels):
    labelled, misses, sizes, seconds = LabelledSet.whole(Path(labels)), [], [], []
    for file, row in zip(labelled.files, labelled.rows, strict=True):
        view = load_view(file, 512)
        start = time.perf_counter()
        disc = view.disc
        seconds.append(time.perf_counter() - start)
        if disc is None:
            misses.append(np.inf)
            continue
        x, y, diameter = view.placed(disc)
        truth = {key: float(row[key]) for key in ("x", "y", "diameter")}
        misses.append(np.hypot(x - truth["x"], y - truth["y"]) / (truth["diameter"] / 2))
        sizes.append(diameter / truth["diameter"])
    print(f"{np.sum(np.array(misses) <= 0.5)} of {len(misses)} within half a radius")
    print(f"median miss {np.median(misses):.2f} radii, worst {np.sort(misses)[-3:].round(2)}")
    print(f"median diameter {np.median(sizes):.2f} of the true one")
    print(f"median {1000 * np.median(seconds):.1f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
