import numpy as np
import pytest

from eyedge.errors import RecipeError
from eyedge.evaluation.labels import LabelledSet


def _read(tmp_path, text, split):
    (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
    return LabelledSet.read(tmp_path / "labels.csv", split)


def test_one_split_is_read_and_an_empty_label_is_unknown(tmp_path):
    labelled = _read(
        tmp_path, "\ufefffile,split,dr\na.jpg,val,1\nb.jpg,test,0\nc.jpg,val,\n", "val"
    )
    assert labelled.files == [tmp_path / "a.jpg", tmp_path / "c.jpg"]
    np.testing.assert_array_equal(labelled.column("dr"), [1, np.nan])


@pytest.mark.parametrize(
    ("text", "split", "cause"),
    [
        ("image,dr\na.jpg,1", None, "no 'file' column"),
        ("file,dr\n", None, "has no images"),
        ("file,split,dr\na.jpg,test,1", None, "its splits are"),  # would tune on the test split
        ("file,dr\na.jpg,1", "val", "its splits are"),
        ("file,dr\na.jpg,2", None, "a.jpg has dr = '2'"),
    ],
)
def test_a_doubtful_file_is_refused(tmp_path, text, split, cause):
    with pytest.raises(RecipeError, match=f"labels.csv: .*{cause}"):
        _read(tmp_path, text, split).column("dr")
