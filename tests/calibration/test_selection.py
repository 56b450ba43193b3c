import shutil

import numpy as np
import pytest

from eyedge.calibration import selection
from eyedge.errors import RecipeError
from eyedge.evaluation.labels import LabelledSet

FINDINGS = ["dr", "haze"]


@pytest.fixture(scope="module")
def drawn(study):
    return selection.draw(LabelledSet.read(study, None), 24, FINDINGS, 256, {"p0", "p1", "p2"})


def test_the_set_is_balanced_and_keeps_out_the_parity_patients(drawn):
    balance, patients = drawn.balance(), drawn.photographs.labelled.patients
    assert balance["camera"]["rare"] >= 8  # of 24, from a sixth of the pool
    assert min(balance["finding"][name] for name in ("dr", "haze", "none")) >= 6
    assert not {"p0", "p1", "p2"} & set(patients)


def test_its_record_rebuilds_it_from_renamed_files(drawn, study, tmp_path):
    drawn.record(record := tmp_path / "record.csv")
    (tmp_path / "pool").mkdir()
    for number, file in enumerate(sorted(study.parent.glob("images/*"), reverse=True)):
        shutil.copy(file, tmp_path / f"pool/{number}.png")
    pool = LabelledSet.read(tmp_path / "pool", None)
    assert selection.rebuild(record, pool, FINDINGS, 256, ()).digest == drawn.digest
    with pytest.raises(RecipeError, match="shares a patient or a photograph"):
        selection.rebuild(record, pool, FINDINGS, 256, drawn.photographs.digests[:1])
    with pytest.raises(RecipeError, match=r"record\.csv: .* of its 24 images"):
        selection.rebuild(record, pool.take(range(40)), FINDINGS, 256, ())


def test_noise_is_no_calibration_set(save, tmp_path):
    for number in range(20):
        save(
            np.random.default_rng(number).integers(256, size=(300, 300, 3), dtype=np.uint8),
            f"{number}.png",
        )
    with pytest.raises(RecipeError, match="has 0 photographs of a retina"):
        selection.draw(LabelledSet.read(tmp_path, None), 20, FINDINGS, 256, ())
