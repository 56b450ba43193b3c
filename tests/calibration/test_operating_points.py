import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from eyedge.calibration.operating_points import (
    Targets,
    combined_rule,
    finding_thresholds,
    fit_probability,
    gate_thresholds,
)
from eyedge.errors import RecipeError


def _study(seed, size=2000):
    rng = np.random.default_rng(seed)
    labels = {name: (rng.random(size) < 0.1).astype(float) for name in "abc"}
    scores = {k: 1 / (1 + np.exp(2 - 2 * v - rng.normal(size=size))) for k, v in labels.items()}
    return scores, labels


@given(st.integers(0, 1000), st.floats(0.6, 0.97))
def test_the_combined_rule_spends_its_false_alarms_and_no_more(seed, specificity):
    scores, labels = _study(seed)
    thresholds = finding_thresholds(scores, labels, Targets(specificity, {}, {}), {})
    healthy = sum(labels.values()) == 0
    cleared = np.all([scores[name] < thresholds[name] for name in scores], axis=0)[healthy].mean()
    assert specificity <= cleared < specificity + 0.005
    assert combined_rule(scores, labels, thresholds).specificity == pytest.approx(cleared)


def test_priority_divides_the_false_alarms_and_a_stated_threshold_stays():
    scores, labels = _study(0)
    thresholds = finding_thresholds(scores, labels, Targets(0.8, {}, {"a": 3}), {"c": 0.9})
    a, b = (np.mean(scores[name][labels[name] == 0] >= thresholds[name]) for name in "ab")
    assert a / b == pytest.approx(3, rel=0.05)
    assert thresholds["c"] == 0.9


def test_an_unknown_label_is_not_a_negative():
    scores, labels = _study(0)
    wanted = finding_thresholds(scores, labels, Targets(0.8, {}, {}), {})
    scores = {name: np.append(column, [0.999] * 500) for name, column in scores.items()}
    labels = {name: np.append(column, [np.nan] * 500) for name, column in labels.items()}
    assert finding_thresholds(scores, labels, Targets(0.8, {}, {}), {}) == wanted


def test_too_few_positives_is_an_error():
    scores, labels = _study(0)
    labels["b"][:] = 0
    with pytest.raises(RecipeError, match="b has 0 positive"):
        finding_thresholds(scores, labels, Targets(0.8, {}, {}), {})


def test_the_gate_catches_the_stated_share_of_rejects():
    scores, labels = _study(0)
    threshold = gate_thresholds({"gradable": scores["a"], "retina": scores["b"]}, labels["a"], 0.85)
    caught = np.mean(scores["a"][labels["a"] == 0] < threshold["gradable"])
    assert caught == pytest.approx(0.85, abs=0.001)


@given(st.integers(0, 1000), st.floats(0.5, 0.85))
def test_a_target_sensitivity_is_met_and_the_combined_specificity_kept(seed, sensitivity):
    scores, labels = _study(seed)
    thresholds = finding_thresholds(scores, labels, Targets(0.7, {"a": sensitivity}, {}), {})
    assert np.mean(scores["a"][labels["a"] == 1] >= thresholds["a"]) >= sensitivity
    assert combined_rule(scores, labels, thresholds).specificity >= 0.7


def test_targets_that_conflict_are_refused_with_some_that_can_be_met():
    scores, labels = _study(0)
    with pytest.raises(RecipeError, match="combined specificity of") as refusal:
        finding_thresholds(scores, labels, Targets(0.9, {"a": 0.95, "b": 0.95}, {}), {})
    offered = dict(pair.split("=") for pair in str(refusal.value).split("with ")[1].split(", "))
    targets = Targets(0.9, {name: float(share) for name, share in offered.items()}, {})
    thresholds = finding_thresholds(scores, labels, targets, {})
    assert combined_rule(scores, labels, thresholds).specificity >= 0.9


@given(st.integers(0, 1000))
def test_fitted_probabilities_are_those_of_logistic_regression(seed):
    scores, labels = _study(seed)
    logits = 3 * np.log(scores["a"] / (1 - scores["a"])) + 4
    wanted = LogisticRegression(C=1e6).fit(logits[:, None], labels["a"])
    got = fit_probability("a", logits, labels["a"])
    assert got == pytest.approx((wanted.coef_[0, 0], wanted.intercept_[0]), rel=0.05)


def test_scores_that_fall_with_their_labels_are_refused():
    scores, labels = _study(0)
    with pytest.raises(RecipeError, match="do not rise"):
        fit_probability("a", -scores["a"], labels["a"])
