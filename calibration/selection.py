"""Draw a calibration set: balanced, apart from the parity set, and the same every time."""

import csv
import hashlib
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from eyedge.calibration.photographs import Photographs, progress
from eyedge.errors import RecipeError
from eyedge.evaluation.framing import SHOWS
from eyedge.evaluation.labels import LabelledSet
from eyedge.imaging import Subject
from eyedge.pack import Pack
from eyedge.pack.folder import file_digest
from eyedge.pack.model import INPUT
from eyedge.runtime.onnxruntime import open_session

RECORD = "calibration.csv"
FEWEST = 16
_SHORTLIST = 3  # times the set's size are opened, to learn their camera and quality
_GOOD = 0.95


class Traits(NamedTuple):
    """What the set is balanced over. An image counts under its rarest finding."""

    finding: str
    camera: str
    quality: str


class CalibrationSet(NamedTuple):
    photographs: Photographs
    traits: list[Traits]

    @property
    def digest(self) -> str:
        """One hash of the images and their order."""
        return hashlib.sha256("".join(self.photographs.digests).encode()).hexdigest()

    def balance(self) -> dict[str, dict[str, int]]:
        """How many images have each value of each trait."""
        columns = zip(Traits._fields, zip(*self.traits, strict=True), strict=True)
        return {trait: dict(Counter(values).most_common()) for trait, values in columns}

    def record(self, path: Path) -> None:
        """Write the hashes from which `rebuild` makes this set again."""
        path.write_text("\n".join(["sha256", *self.photographs.digests, ""]), encoding="utf-8")


def draw(
    pool: LabelledSet,
    size: int,
    findings: Sequence[str],
    side: int,
    barred: Collection[str],
    view: Subject = "fundus",
) -> CalibrationSet:
    """Choose `size` photographs of a retina. `barred` has the patients and hashes to keep out."""
    pool = pool.take(row for row, patient in enumerate(pool.patients) if patient not in barred)
    stated = [_rarest_findings(pool, findings), pool.text("camera"), pool.text("quality")]
    shortlist = pool.take(_balanced(stated, pool.patients, _SHORTLIST * size))
    photographs = Photographs.read(shortlist, side, view)
    traits = _traits(photographs, findings)
    usable = [
        row
        for row, digest in enumerate(photographs.digests)
        if digest not in barred and traits[row].quality != "not a retina"
    ]
    if len(usable) < FEWEST:
        raise RecipeError(
            f"{pool.source}: has {len(usable)} photographs of a retina from patients outside the "
            f"parity set; calibration needs {FEWEST}"
        )
    columns = list(zip(*(traits[row] for row in usable), strict=True))
    chosen = _balanced(columns, photographs.take(usable).labelled.patients, size)
    # The first to be chosen are the rarest, and any part of the set should be like the whole.
    rows = np.random.default_rng(0).permutation(np.take(usable, chosen)).tolist()
    return CalibrationSet(photographs.take(rows), [traits[row] for row in rows])


def rebuild(
    record: Path,
    pool: LabelledSet,
    findings: Sequence[str],
    side: int,
    barred: Collection[str],
    view: Subject = "fundus",
) -> CalibrationSet:
    """Find a recorded set's photographs in `pool` by their hashes, whatever their names are now."""
    with record.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        digests = [row.get("sha256") for row in csv.DictReader(file)]
    rows = {file_digest(file): row for row, file in enumerate(progress(pool.files, "Hashing"))}
    found = [rows[digest] for digest in digests if digest in rows]
    if len(found) < max(len(digests), FEWEST):
        raise RecipeError(f"{record}: {pool.source} has {len(found)} of its {len(digests)} images")
    photographs = Photographs.read(pool.take(found), side, view)
    if set(barred) & {*photographs.digests, *photographs.labelled.patients}:
        raise RecipeError(f"{record}: shares a patient or a photograph with the parity set")
    return CalibrationSet(photographs, _traits(photographs, findings))


def _balanced(columns: Sequence[Sequence[str]], patients: Sequence[str], size: int) -> list[int]:
    """Take, again and again, the row whose values are scarcest among those taken so far."""
    order = np.random.default_rng(0).permutation(len(patients))
    codes = [np.unique(column, return_inverse=True)[1][order] for column in (*columns, patients)]
    # One more of a value costs the more, the more values share its column. A second image of a
    # patient waits for the first of others.
    steps = [code.max(initial=0) + 1 for code in codes[:-1]] + [len(columns) * 4]
    cost, chosen = np.zeros(len(order)), []
    for _ in range(min(size, len(order))):
        chosen.append(int(order[row := np.argmin(cost)]))
        for code, step in zip(codes, steps, strict=True):
            cost[code == code[row]] += step
        cost[row] = np.inf
    return chosen


def _rarest_findings(labelled: LabelledSet, findings: Sequence[str]) -> list[str]:
    labels = labelled.labels(findings)
    rarest_first = sorted(labels, key=lambda name: np.sum(labels[name] == 1))
    return [
        next((name for name in rarest_first if labels[name][row] == 1), "none" if labels else "")
        for row in range(len(labelled.rows))
    ]


def _traits(photographs: Photographs, findings: Sequence[str]) -> list[Traits]:
    """Where no column states them, EXIF gives the camera and the bundled gate the quality."""
    pack, labelled = Pack(), photographs.labelled
    gate, (gradable, retina, *_) = pack.manifest.gate, pack.manifest.gate.outputs
    session = open_session(pack.folder / gate.graph("cpu", "fp32").file)
    stated = _rarest_findings(labelled, findings), labelled.text("camera"), labelled.text("quality")
    traits = []
    for row, file in enumerate(progress(labelled.files, "Grading photographs")):
        finding, camera, quality = (column[row] for column in stated)
        if labelled.rows[row].get(SHOWS, "").strip() not in ("", "fundus"):
            traits.append(Traits(finding or "unknown", camera or "unknown", quality or "unknown"))
            continue
        fundus = photographs.seen_as("fundus").crop(row)
        logits = session.run(None, {INPUT: gate.preprocess(fundus)})[0][0]
        if logits[1] < retina.cut:
            quality = "not a retina"
        elif not quality:
            score = gradable.probability(logits[0])
            quality = (
                "reject" if score < gradable.threshold else "good" if score > _GOOD else "usable"
            )
        with Image.open(file) as image:
            camera = camera or str(image.getexif().get(ExifTags.Base.Model, "unknown"))
        traits.append(Traits(finding or "unknown", camera, quality))
    return traits
