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
        ["a.jpg", 6, 1],
        [],
        ["b.jpg", "007", None],
        ["c.jpg", 8, False],
    ):
        book.active.append(row)
    book.save(tmp_path / "labels.xlsx")
    wanted = _read(tmp_path, "file,patient,dr\na.jpg,6,1\nb.jpg,007,\nc.jpg,8,0", None)
    assert LabelledSet.read(tmp_path / "labels.xlsx", None).rows == wanted.rows


def test_a_cell_that_is_merged_down_counts_for_each_of_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Camp"], ["File", "Patient"], ["a.jpg", "p1"], ["b.jpg"]):
        book.active.append(row)
    for cells in ("A1:B1", "B3:B4"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "labels.xlsx")
    assert LabelledSet.whole(tmp_path / "labels.xlsx").patients == ["p1", "p1"]


def test_a_table_on_a_later_sheet_is_asked_for_on_the_first(tmp_path):
    book = openpyxl.Workbook()
    book.create_sheet().append(["file", "dr"])
    book.save(tmp_path / "labels.xlsx")
    with pytest.raises(RecipeError, match=r"no 'file' column .* first sheet"):
        LabelledSet.whole(tmp_path / "labels.xlsx")


def test_entries_that_look_alike_are_alike_but_a_file_keeps_its_name(tmp_path):
    typed = ["Peña 1", "Pen\u0303a 1", "Peña\xa01", "Peña  1"]
    labelled = _read(tmp_path, "file,patient\n" + "\n".join(f"{t},{t}" for t in typed), None)
    assert labelled.patients == ["Peña 1"] * 4
    assert [file.name for file in labelled.files] == typed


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


CLEAN = "file,patient,split,eye,dr,score\nd/a.jpg,007,val,right,1,0.25\nd/b.jpg,8,val,left,,1.5\n"


@pytest.mark.parametrize(
    "text",
    [
        "file;patient;split;eye;dr;score\nd/a.jpg;007;val;right;1,0;0,25\nd/b.jpg;8;val;left;;1,5",
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", ").replace("\n", " \r\n"),
        CLEAN.replace("0.25", '"0,25"'),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("file,patient,split,eye,dr", "File,PATIENT,Split ,Eye,DR"),
        CLEAN.replace("val", "Val").replace(",1,", ",Yes,"),
        CLEAN.replace(",1,", ",TRUE,").replace(",,", ",N/A,"),
        CLEAN.replace("\n", ",,\n,,,\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Screening camp; March, 2026\n\n" + CLEAN,
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    labelled = _read(tmp_path, text, "val")
    assert labelled.files == [tmp_path / "d/a.jpg", tmp_path / "d/b.jpg"]
    assert (labelled.patients, labelled.text("Score")) == (["007", "8"], ["0.25", "1.5"])
    assert labelled.findings == ["dr"]
    np.testing.assert_array_equal(labelled.column("dr"), [1, np.nan])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,dr\na.jpg,0,5", "row 2 has more entries"),
        ('file,dr\na.jpg,"1,000"', "dr = '1,000'"),
        ('file,dr\n"a.jpg,1\nb.jpg,0', "cannot be read"),
        ("file,dr,DR\na.jpg,1,0", "more than one column"),
        ("file,patient,dr\na.jpg,007,1\nb.jpg,7,0", "leading zeros"),
        ("file,patient,dr\na.jpg,7,1\nb.jpg,\uff17,0", "one patient one way"),
        ("file,split,dr\na.jpg,val,1\nb.jpg,val.,0", "'val' and 'val.'"),
        ("file,split,dr\na.jpg,val,1\nb.jpg,\uff56al,0", "one split one way"),
        ("file,dr\n,1", "names no file"),
    ],
)
def test_an_ambiguous_table_is_named(tmp_path, text, cause):
    with pytest.raises(RecipeError, match=f"labels.csv: .*{cause}"):
        _read(tmp_path, text, None).column("dr")
