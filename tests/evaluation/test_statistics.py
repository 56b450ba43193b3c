import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss, cohen_kappa_score, precision_score, roc_auc_score
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.proportion import binom_test_reject_interval, proportion_confint

from eyedge.evaluation import binomial, bootstrap, statistics

seeds = st.integers(0, 1000)


def _sample(seed):
    """Labels with some unknown, probabilities with ties, and the weights of one resample."""
    rng = np.random.default_rng(seed)
    labels = rng.choice([0, 1, np.nan], 200)
    probabilities = (0.3 * np.nan_to_num(labels) + 0.7 * rng.random(200)).round(2)
    return labels, probabilities, rng.integers(4, size=(1, 200)).astype(float), ~np.isnan(labels)


@given(seeds)
def test_auc_and_brier_are_scikit_learns_with_ties_weights_and_unknown_labels(seed):
    labels, scores, weights, known = _sample(seed)
    for ours, theirs in ((statistics.auc, roc_auc_score), (statistics.brier, brier_score_loss)):
        wanted = theirs(labels[known], scores[known], sample_weight=weights[0, known])
        assert ours(scores, labels)(weights) == pytest.approx([wanted])


@given(seeds)
def test_calibration_error_is_the_gap_in_scikit_learns_curve(seed):
    labels, scores, weights, known = _sample(seed)
    drawn = np.repeat(np.flatnonzero(known), weights[0, known].astype(int))
    true, said = calibration_curve(labels[drawn], scores[drawn], n_bins=10)
    sizes = np.unique(statistics.bin_of(scores[drawn]), return_counts=True)[1]
    wanted = np.average(np.abs(true - said), weights=sizes)
    assert statistics.calibration_error(scores, labels)(weights) == pytest.approx([wanted])


@given(seeds, st.floats(0.01, 0.99))
def test_predictive_value_is_precision_once_the_classes_are_weighted_to_the_prevalence(seed, prior):
    labels, scores, _, known = _sample(seed)
    called, (healthy, diseased) = scores > 0.5, (labels == 0, labels == 1)
    weights = np.where(diseased, prior / diseased.sum(), (1 - prior) / healthy.sum())[known]
    rates = statistics.share(called, diseased), statistics.share(~called, healthy)
    for label, measure in (
        (1, statistics.predictive_value(*rates, prior)),
        (0, statistics.predictive_value(*rates[::-1], 1 - prior)),
    ):
        wanted = precision_score(
            labels[known], called[known], pos_label=label, sample_weight=weights
        )
        assert statistics.observed(measure, 200) == pytest.approx(wanted)


@given(seeds, st.sampled_from([None, "quadratic"]))
def test_kappa_is_scikit_learns(seed, weighting):
    rng = np.random.default_rng(seed)
    one = rng.integers(5, size=200)
    other = np.where(rng.random(200) < 0.6, one, rng.integers(5, size=200))
    weights = rng.integers(4, size=(1, 200)).astype(float)
    wanted = cohen_kappa_score(one, other, weights=weighting, sample_weight=weights[0])
    assert statistics.kappa(one, other, bool(weighting))(weights) == pytest.approx([wanted])


def test_the_interval_is_scipys_and_a_second_eye_of_each_patient_does_not_narrow_it():
    hits, patients = np.random.default_rng(0).random(300) < 0.7, list(map(str, range(300)))
    wanted = stats.bootstrap([hits], np.mean, method="percentile", random_state=0)
    once = bootstrap.interval(statistics.share(hits, np.ones(300, bool)), patients)
    twice = bootstrap.interval(statistics.share(np.tile(hits, 2), np.ones(600, bool)), patients * 2)
    assert once == pytest.approx(tuple(wanted.confidence_interval), abs=0.01)
    assert twice == once


def test_a_perfect_result_has_the_exact_interval_and_not_one_of_no_width():
    caught = np.ones(12, bool)
    with bootstrap.Bootstrap(list("abcdefghijkl")) as draws:
        estimate = draws.estimate(statistics.share(caught, caught), draws.owners, 12)
    assert (estimate.low, estimate.high) == pytest.approx(proportion_confint(12, 12, method="beta"))


@given(st.integers(1, 400), st.floats(0, 1), st.floats(0.05, 0.95))
def test_the_binomial_test_is_scipys(cases, share, goal):
    hits = round(share * cases)
    wanted = stats.binomtest(hits, cases, goal, alternative="greater").pvalue
    found = binomial.above(hits, cases, goal)
    assert (found.p, found.met) == (pytest.approx(wanted), wanted <= 0.025)


@given(st.integers(0, 60), st.integers(0, 60))
def test_mcnemars_test_is_that_of_statsmodels(one, other):
    assert binomial.mcnemar(one, other) == pytest.approx(mcnemar([[9, one], [other, 9]]).pvalue)


@pytest.mark.parametrize(("goal", "expected"), [(0.75, 0.85), (0.775, 0.85), (0.5, 0.95)])
def test_the_sample_size_is_the_least_from_which_power_stays_at_80_percent(goal, expected):
    def summed(cases):
        least = binom_test_reject_interval(goal, cases, 0.025, "larger")[1]
        return stats.binom.pmf(range(least, cases + 1), cases, expected).sum()

    need = binomial.need(goal, expected, 0.078, 100)
    assert summed(need.cases - 1) < 0.8 <= min(summed(need.cases + more) for more in range(12))
    assert need.power == pytest.approx(summed(100))
    assert need.patients - 1 < need.cases / 0.078 <= need.patients


@pytest.mark.parametrize("expected", [0.7, 0.75, 0.7501])
def test_no_size_is_offered_for_a_goal_out_of_reach(expected):
    assert binomial.need(0.75, expected, 0.1, None).cases is None
