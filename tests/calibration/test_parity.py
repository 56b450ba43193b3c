"""The gate, on the bundled detector and the faults that it is there to catch."""

import dataclasses

import numpy as np
import onnx_ir as ir
import pytest

from eyedge.calibration.int8 import Quantiser
from eyedge.calibration.scoring import ONNXRUNTIME, SIMULATION
from eyedge.calibration.store import Store
from eyedge.evaluation.labels import LabelledSet
from eyedge.export.tidy import tidy
from eyedge.pack import BUNDLED, Pack

PREPROCESS = Pack().manifest.detectors[0].preprocess
MEAN, STD = (np.float32(values)[:, None, None] for values in (PREPROCESS.mean, PREPROCESS.std))


def _compare(gate, logits, precision="int8"):
    return gate.compare("trial", precision, "a test", {"detector": logits})


def _on(gate, rows):
    reference = {name: table[list(rows)] for name, table in gate.reference.items()}
    return dataclasses.replace(gate, photographs=gate.photographs.take(rows), reference=reference)


@pytest.mark.parametrize(
    ("before", "after", "passes"),
    [
        pytest.param(lambda x: x, lambda y: y, True, id="no fault"),
        pytest.param(
            lambda x: ((x * STD + MEAN)[:, ::-1] - MEAN) / STD, lambda y: y, False, id="BGR"
        ),
        pytest.param(lambda x: x * STD + MEAN, lambda y: y, False, id="not normalised"),
        pytest.param(lambda x: x, lambda y: y[:, [1, 0, *range(2, 8)]], False, id="classes"),
    ],
)
def test_the_shipped_int8_graph_passes_only_as_it_should_be_used(
    gate, inputs, before, after, passes
):
    infer = ONNXRUNTIME.load(BUNDLED / "detector.int8-cpu.onnx")
    result = _compare(gate, np.concatenate([after(infer(before(tensor))) for tensor in inputs]))
    assert result.passed == passes, result.failures


def test_a_graph_calibrated_on_a_dark_sensors_noise_fails(gate, inputs, tmp_path):
    store = Store(tmp_path / "weights")
    model = tidy(ir.load((BUNDLED / "detector.fp32.onnx").resolve()), store)
    noise = np.random.default_rng(0).integers(8, size=(8, 512, 512, 3), dtype=np.uint8)
    results = []
    for calibration in (inputs[:16], [*map(PREPROCESS, noise)]):
        quantiser = Quantiser(model, store, PREPROCESS, calibration.copy)
        graph = quantiser.quantise(quantiser.candidates("cpu"), "cpu", "peaks")
        infer = SIMULATION.load(store.save(graph, "int8.onnx").path)
        results.append(
            _compare(_on(gate, range(16, 96)), np.concatenate([*map(infer, inputs[16:])]))
        )
    on_eyes, on_noise = results
    assert not on_noise.passed
    assert on_noise.rows[0].mean_change > 2 * on_eyes.rows[0].mean_change


def test_it_reports_each_change_and_names_the_image_that_flipped(gate):
    wanted, output = gate.reference["detector"], gate.rules.outputs["detector"][0]
    got = wanted.copy()
    got[1] = -20
    finding, decision = _compare(gate, got).rows
    lost = float(output.probability(wanted[1, 0]))
    assert (finding.largest_change, finding.mean_change) == pytest.approx((lost, lost / 96))
    assert [(flip.file[-6:], flip.missed) for flip in finding.flips] == [("/1.png", True)]
    assert finding.sensitivity.change == pytest.approx(-1 / 48)
    assert finding.auc.low < finding.auc.change < 0 == finding.auc.high
    assert [(flip.before, flip.after) for flip in decision.flips] == [("refer", "no_referral")]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda y: y + 0.05, "moved on average"),
        (lambda y: np.vstack([y[1:2], y[1:]]), "moved by up to"),  # one image alone
        (lambda y: np.vstack([y[:1] * np.inf, y[1:]]), "not finite"),
        (lambda y: np.vstack([y[:1] * np.nan, y[1:]]), "not finite"),
        (lambda y: y * (np.arange(8) > 0), "dr is the same for every image"),
        (lambda y: y[:-1], "are shaped"),
    ],
)
def test_it_fails_wrong_outputs(gate, fault, cause):
    result = _compare(gate, fault(gate.reference["detector"]), "fp32")
    assert not result.passed
    assert cause in " ".join(result.failures)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (range(0), "too few"),
        (range(49), "too few"),
        ([*range(0, 96, 2), 1, 3, 5, 7], "dr has 4 positives"),
    ],
)
def test_a_perfect_graph_fails_on_too_little_evidence(gate, rows, cause):
    gate = _on(gate, rows)
    result = _compare(gate, gate.reference["detector"])
    assert not result.passed
    assert cause in result.reason()


def test_it_works_without_labels(gate, study):
    bare = [{"file": row["file"]} for row in gate.photographs.labelled.rows]
    unlabelled = dataclasses.replace(
        gate.photographs, labelled=LabelledSet(study, study.parent, bare)
    )
    gate = dataclasses.replace(gate, photographs=unlabelled)
    result = _compare(gate, gate.reference["detector"] + 0.01)
    assert (result.passed, result.rows[0].auc) == (True, None)
    assert not _compare(gate, gate.reference["detector"][::-1]).passed
