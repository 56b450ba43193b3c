"""Each parser as a function of bytes, with inputs to start from. Only EyedgeError may escape."""

import json
import os
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from PIL import Image

from eyedge import Given, OctAnalyser
from eyedge.cli.formats import csv_columns
from eyedge.cli.resume import keep_finished
from eyedge.clinic.record.store import Store
from eyedge.clinic.upkeep.patient_list import register_all
from eyedge.errors import EyedgeError
from eyedge.evaluation.labels import LabelledSet
from eyedge.evaluation.scores import Scores
from eyedge.evaluation.subgroups import subgroups
from eyedge.imaging import SAMPLE, load_view
from eyedge.imaging.decode import ImageFile
from eyedge.imaging.stated import stated_by
from eyedge.oct.legend import read_legend
from eyedge.oct.readers import read
from eyedge.pack import BUNDLED, BUNDLED_OCT, Pack
from tests.edge.clinic.test_files import _workbook
from tests.edge.imaging.formats import HEIC, WRITERS
from tests.edge.oct.files import e2e
from tests.edge.oct.test_readers import SMALL, WHOLE

_PACK = Pack(None)
_LINE = b'{"file": "a", "decision": "refer", "quality": {"score": 1, "gradable": true}'
_LINE += b', "pack": "%s", "sha256": "0"' % _PACK.label.encode()
_LINE += b', "findings": {"dr": {"probability": 0.5, "threshold": 0.2, "positive": true}}}\n'
_ANALYSER = OctAnalyser()


def image(file):
    stated_by(file)
    opened = ImageFile(file)
    if opened.width * opened.height < 10**6:
        load_view(opened, 64)
    opened.origin()


def oct_scan(file):
    analyses = _ANALYSER.analyse(file, Given(pattern="line", mm_per_degree=0.2), layers="device")
    json.dumps([each.result.to_dict() for each in analyses], allow_nan=False)
    return analyses


def cirrus_cube(file):
    """A cube is 40 MB of bare pixels, and its name says the rest, so the input is the name."""
    name = os.fsdecode(file.read_bytes()[:200].translate(None, b"/\0"))
    with (cube := file.with_name(f"{name}.img")).open("wb") as pixels:
        pixels.truncate(200 * 200 * 1024)
    try:
        (scans,) = read(cube, Given())
    finally:
        cube.unlink()
    assert {"right": "_OD", "left": "_OS"}[scans.eye] in name


def table(file):
    for use in (read_legend, _labels, lambda file: Scores.read(file, ["dr"], {}), _resumed):
        with suppress(EyedgeError):
            use(file)


def _labels(file):
    labelled = LabelledSet.whole(file)
    assert len(labelled.files) == len(labelled.patients) == len(labelled.rows)
    for name, labels in labelled.labels(labelled.findings).items():
        assert np.isnan(labels[[not entry for entry in labelled.text(name)]]).all()
    subgroups(labelled, "age")


def _resumed(file):
    keep_finished(file, "jsonl" if file.suffix == ".jsonl" else "csv", _PACK, ["a", "=a"])


def patient_list(file):
    with closing(Store(file.parent / "clinic")) as store:
        register_all(store, "fuzz", file.name, file.read_bytes())


def manifest(file):
    Pack(file.parent, modality=None)


def seeds(name):
    """The content of files for a target, by their names."""
    eye = np.asarray(Image.open(SAMPLE).resize((40, 40)))
    patients = b"id;family_name;birth_date;sex\n5;Li;14 Mar 1961;f\n6;Wu;13/2/1954;m\n"
    lines = [np.full(SMALL.shape[1], row) for row in (5, 40, 20)]
    row = dict.fromkeys(csv_columns(_PACK.manifest), "1") | {"file": "a", "pack": _PACK.label}
    return {
        "image": {n: write(eye) for n, write in WRITERS.items()} | {"a.heic": HEIC.read_bytes()},
        "oct_scan": WHOLE | {"a.e2e": e2e([("R", SMALL, lines), ("L", SMALL, lines)])},
        "cirrus_cube": {"name": b"P1_Optic Disc Cube 200x200_1-2-2020_3-4-5_OS_sn1_cube_z"},
        "table": {
            "a.csv": b'Title\nfile;patient;dr;dr_score;age\na\\b.jpg;07;Yes;0,5;"61"\nc;8;;1;\n',
            "b.csv": b"value,name\n0,background\n1,RNFL\n",
            "c.csv": b"file,decision,pack,dr_probability,dr_positive\na,refer,p,0.5,1\n",
            "d.jsonl": _LINE,
            "e.csv": f"{','.join(row)}\n{','.join(row.values())}\n".encode(),
        },
        "patient_list": {"a.csv": patients, "b.xlsx": _workbook()},
        "manifest": {
            f"{pack.name}/manifest.json": (pack / "manifest.json").read_bytes()
            for pack in (BUNDLED, BUNDLED_OCT)
        },
    }[name]


TARGETS = {
    each.__name__: each for each in (image, oct_scan, cirrus_cube, table, patient_list, manifest)
}


def feed(target, file: Path, data):
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(data)
    with suppress(EyedgeError):
        TARGETS[target](file)
