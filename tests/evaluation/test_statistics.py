import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

from eyedge.evaluation import statistics


@given(st.integers(0, 1000))
def test_auc_is_scikit_learns_with_ties_weights_and_unknown_labels(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice([0, 1, np.nan], 200)
    scores = (np.nan_to_num(labels) + rng.normal(size=200)).round()
    weights, known = rng.integers(4, size=(1, 200)).astype(float), ~np.isnan(labels)
    wanted = roc_auc_score(labels[known], scores[known], sample_weight=weights[0, known])
    assert statistics.auc(scores, labels)(weights) == pytest.approx([wanted])


def test_the_interval_is_scipys_and_a_second_eye_of_each_patient_does_not_narrow_it():
    hits, patients = np.random.default_rng(0).random(300) < 0.7, list(map(str, range(300)))
    wanted = stats.bootstrap([hits], np.mean, method="percentile", random_state=0)
    once = statistics.interval(statistics.share(hits, np.ones(300, bool)), patients)
    twice = statistics.interval(
        statistics.share(np.tile(hits, 2), np.ones(600, bool)), patients * 2
    )
    assert once == pytest.approx(tuple(wanted.confidence_interval), abs=0.01)
    assert twice == once
