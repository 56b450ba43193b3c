import numpy as np
import pytest

from eyedge.calibration.parity import Gate
from eyedge.calibration.photographs import Photographs
from eyedge.calibration.scoring import ONNXRUNTIME
from eyedge.evaluation.labels import LabelledSet
from eyedge.pack import Pack
from tests.conftest import make_study


@pytest.fixture(scope="session")
def study(tmp_path_factory, healthy):
    """Lesions faint enough that the bundled detector is not certain, so that a fault shows."""
    return make_study(tmp_path_factory.mktemp("faint"), healthy, opacity=0.25)


@pytest.fixture(scope="session")
def photographs(study):
    return Photographs.read(LabelledSet.read(study, None), 512)


@pytest.fixture(scope="session")
def inputs(photographs):
    """What the bundled detector receives for each photograph."""
    preprocess = Pack().manifest.detectors[0].preprocess
    return [preprocess(photographs.crop(row)) for row in range(len(photographs))]


@pytest.fixture(scope="session")
def gate(photographs):
    """The gate for the bundled pack's `dr`."""
    reference = {}
    for network in Pack().networks("cpu", "fp32"):
        infer, model = ONNXRUNTIME.load(network.path), network.model
        crops = map(photographs.crop, range(len(photographs)))
        reference[model.name] = np.concatenate([infer(model.preprocess(crop)) for crop in crops])
    return Gate(Pack().manifest.rules, photographs, reference, only=["dr"])
