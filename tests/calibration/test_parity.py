import numpy as np
import pytest

from eyedge.calibration.parity import check_parity
from eyedge.errors import ParityError

WANTED = np.random.default_rng(0).normal(0, 3, (50, 2)).astype(np.float32)


def test_it_reports_the_change_in_probability():
    wanted = np.array([[0.0], [-5], [5], [9]])
    got = wanted + np.array([[np.log(0.52 / 0.48)], [0], [0], [0]])
    parity = check_parity(got, wanted, [0.3], "int8")
    assert (parity.largest_change, parity.mean_change) == pytest.approx((0.02, 0.005))


@pytest.mark.parametrize(
    ("got", "cause"),
    [
        (WANTED[:, ::-1], "probabilities moved"),
        (WANTED + 0.5, "probabilities moved"),
        (np.vstack([-WANTED[:1] + 6, WANTED[1:]]), "probabilities moved"),  # one image alone
        (np.where(WANTED > 5, np.inf, WANTED), "not finite"),
        (WANTED * [1, 0], "same for every image"),
        (WANTED[:-1], "cannot compare"),
    ],
)
def test_it_fails_a_wrong_graph(got, cause):
    with pytest.raises(ParityError, match=cause):
        check_parity(got, WANTED, [0.5, 0.5], "int8")


def test_no_images_is_not_a_pass():
    with pytest.raises(ParityError):
        check_parity(WANTED[:0], WANTED[:0], [0.5, 0.5], "fp32")
