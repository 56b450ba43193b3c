"""Time `eyedge evaluate` from launch to report, on generated labels and scores.

python -m bench.evaluation [--rows 100000] [--findings 1]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from eyedge.pack.model import sigmoid
from eyedge.tables import write_table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--findings", type=int, default=1)
    arguments = parser.parse_args()
    rng, names = np.random.default_rng(0), [f"f{n}" for n in range(arguments.findings)]
    labels = (rng.random((arguments.rows, len(names))) < 0.1).astype(int)
    scores = sigmoid(2 * labels - 2 + rng.normal(size=labels.shape))
    rows = [
        {"file": f"{n}.jpg", "patient": n // 2, "eye": ("right", "left")[n % 2]}
        | {"gradable": int(n % 17 > 0)}
        | dict(zip(names, labels[n], strict=True))
        | {f"{name}_score": score for name, score in zip(names, scores[n], strict=True)}
        for n in range(arguments.rows)
    ]
    with tempfile.TemporaryDirectory() as folder:
        write_table(rows, table := Path(folder, "study.csv"))
        command = ["evaluate", table, "--scores", table, "--out", folder]
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "eyedge", *command], check=True)
        print(f"{time.perf_counter() - start:.1f} s for every level, both ways")


if __name__ == "__main__":
    main()
