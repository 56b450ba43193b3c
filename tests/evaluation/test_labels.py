import numpy as np
import openpyxl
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
        ("file,dr,dr\na.jpg,1,0", None, "more than one column"),
    ],
)
def test_a_doubtful_file_is_refused(tmp_path, text, split, cause):
    with pytest.raises(RecipeError, match=f"labels.csv: .*{cause}"):
        _read(tmp_path, text, split).column("dr")


def test_a_workbook_reads_as_its_csv_does(tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["file", "patient", "dr"],
        ["a.jpg", 7, 1],
        [],
        ["b.jpg", "007", None],
        ["c.jpg", 8, False],
    ):
        book.active.append(row)
    book.save(tmp_path / "labels.xlsx")
    wanted = _read(tmp_path, "file,patient,dr\na.jpg,7,1\nb.jpg,007,\nc.jpg,8,0", None)
    assert LabelledSet.read(tmp_path / "labels.xlsx", None).rows == wanted.rows


def test_a_file_that_is_no_workbook_is_named(tmp_path):
    (tmp_path / "labels.xlsx").write_text("file,dr")
    with pytest.raises(RecipeError, match=r"labels\.xlsx: cannot be read as a workbook"):
        LabelledSet.read(tmp_path / "labels.xlsx", None)


@pytest.mark.parametrize(
    ("files", "split", "wanted"),
    [
        (
            ["DR/a.jpg", "Normal/b.jpg", "dry amd/c.jpg"],
            None,
            {"dr": [1, 0, 0], "dry_amd": [0, 0, 1]},
        ),
        (["train/dr/a.jpg", "val/dr/b.jpg", "val/healthy/c.jpg"], "val", {"dr": [1, 0]}),
        (["dr/a.jpg", "healthy/b.jpg", "c.jpg"], None, {"dr": [np.nan, 1, 0]}),  # c is unsorted
        (
            ["monday/a.jpg", "tuesday/b.jpg"],
            None,
            {},
        ),  # with no healthy folder, these are no classes
    ],
)
def test_a_folder_for_each_class_gives_labels(tmp_path, files, split, wanted):
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    labelled = LabelledSet.read(tmp_path, split)
    np.testing.assert_equal(labelled.labels(labelled.findings), wanted)
