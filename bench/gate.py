"""Measure the quality gate: AUC on graded images, refusal rates, and the blur ladder.

python -m bench.gate --split test --graded LABELS.csv --refusals SET... --ladder LABELS.csv
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from eyedge import Screener
from eyedge.calibration.operating_points import GRADES
from eyedge.evaluation import bootstrap, statistics
from eyedge.evaluation.artefacts import blur
from eyedge.evaluation.labels import LabelledSet
from eyedge.imaging import load_view

SIGMAS = (0, 0.5, 0.75, 1, 1.25, 1.5, 2, 3)


def graded(screener, labelled):
    scores = np.array([result.quality.score for result in screener.screen_many(labelled.files)])
    gradable, groups = labelled.column("quality", GRADES), np.array(labelled.text("source"))
    for group in ("all", *sorted(set(groups))):
        rows = np.flatnonzero((groups == group) | (group == "all"))
        measure = statistics.auc(scores[rows], gradable[rows])
        low, high = bootstrap.interval(measure, labelled.take(rows).patients)
        print(
            f"{group}: AUC {roc_auc_score(gradable[rows], scores[rows]):.3f} ({low:.3f} to "
            f"{high:.3f}); {len(rows)} images, {np.sum(gradable[rows] == 0)} rejects"
        )


def refusals(screener, labelled):
    qualities = [result.quality for result in screener.screen_many(labelled.files)]
    first = Counter(quality.reasons[0] for quality in qualities if quality.reasons)
    share = first.total() / len(qualities)
    print(f"{labelled.source}: {share:.1%} of {len(qualities)} refused: {first.most_common()}")


def ladder(screener, labelled):
    """For eyes with referable DR: how many the detectors miss, and how many get past the gate."""
    crops = [
        load_view(file, 512).pixels for file in np.array(labelled.files)[labelled.column("dr") == 1]
    ]
    print(f"{labelled.source}: {len(crops)} eyes\nsigma  gradable  detectors miss  no_referral")
    for sigma in SIGMAS:
        results = [screener.screen(blur(crop, sigma) if sigma else crop) for crop in crops]
        gradable = sum(result.quality.gradable for result in results)
        missed = sum(not any(f.positive for f in result.findings.values()) for result in results)
        cleared = sum(result.decision == "no_referral" for result in results)
        print(f"{sigma:5}  {gradable:8}  {missed:14}  {cleared:11}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pack")
    parser.add_argument("--split", help="of each label file; a folder has none")
    measures = (graded, refusals, ladder)
    for measure in measures:
        parser.add_argument(f"--{measure.__name__}", type=Path, nargs="+", default=[])
    arguments = parser.parse_args()
    with Screener(arguments.pack) as screener:
        for measure in measures:
            for path in getattr(arguments, measure.__name__):
                measure(
                    screener, LabelledSet.read(path, None if path.is_dir() else arguments.split)
                )


if __name__ == "__main__":
    main()
