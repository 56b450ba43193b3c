"""Screen one split of a labelled set through the whole product, and print how it did.

python -m bench.accuracy LABELS.csv --split test [--pack P] [--backend B] [--precision P]
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from eyedge import Screener
from eyedge.calibration.operating_points import GRADES, any_disease
from eyedge.evaluation.labels import LabelledSet


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    for option in ("--split", "--pack", "--precision"):
        parser.add_argument(option)
    parser.add_argument("--backend", default="auto")
    arguments = parser.parse_args()
    labelled = LabelledSet.read(arguments.labels, arguments.split)
    with Screener(arguments.pack, arguments.backend, arguments.precision) as screener:
        results = list(screener.screen_many(labelled.files))

    columns = labelled.rows[0]
    refused = np.mean([not result.quality.gradable for result in results])
    unscored = sum(not result.findings for result in results)
    print(f"{screener.backend} {screener.precision}: {len(results)} images")
    print(f"ungradable {refused:.3f}; no findings for {unscored}")
    if "quality" in columns:
        scores = [result.quality.score for result in results]
        print(f"quality: AUC {roc_auc_score(labelled.column('quality', GRADES), scores):.3f}")

    labels = {k: labelled.column(k) for k in screener.pack.manifest.findings if k in columns}
    for name, column in labels.items():
        rows = [i for i, result in enumerate(results) if result.findings and column[i] in (0, 1)]
        auc = roc_auc_score(column[rows], [results[i].findings[name].probability for i in rows])
        print(f"{name}: AUC {auc:.4f}; positives {_decisions(results, column == 1)}")
    if labels:
        print(f"diseased {_decisions(results, any_disease(labels) == 1)}")
        print(f"healthy {_decisions(results, any_disease(labels) == 0)}")


def _decisions(results, chosen):
    return dict(Counter(results[row].decision for row in np.flatnonzero(chosen)))


if __name__ == "__main__":
    main()
