"""What a pack or a network said of each photograph: from a file, or as it is screened."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from eyedge.errors import RecipeError, naming
from eyedge.evaluation.labels import LabelledSet
from eyedge.evaluation.statistics import Array
from eyedge.tables import Row, matching, read_table

_SUFFIXES = ("_probability", "_score", "")  # of a finding's column, the likeliest first


@dataclass(frozen=True)
class Scores:
    """One entry for each image. NaN stands for what was not given.

    A table of bare scores has no `thresholds`.
    """

    name: str
    files: Sequence[str]
    probabilities: Mapping[str, Array]
    quality: Array
    gradable: Array
    thresholds: Mapping[str, float]

    @classmethod
    def read(cls, source: Path, findings: Iterable[str], where: Mapping[str, str]) -> "Scores":
        """Read the output of `eyedge screen`, or a table with `file` and a column a finding."""
        lines = source.suffix.lower() in (".jsonl", ".json")
        rows = matching(_json_rows(source) if lines else read_table(source), where, source)
        with naming(source):
            return cls.of_rows(" ".join([source.name, *where.values()]), rows, findings)

    @classmethod
    def of_rows(cls, name: str, rows: Sequence[Row], findings: Iterable[str]) -> "Scores":
        """Take those findings, and any that the engine itself called."""
        header = {column: None for row in rows for column in row}
        called = [c.removesuffix("_positive") for c in header if c.endswith("_positive")]
        wanted = [finding for finding in findings if finding != "quality"]
        # Beside any `_score` column, a bare name is the finding's label.
        suffixes = [s for s in _SUFFIXES if any(f + s in header for f in (*called, *wanted))][:1]
        columns = {f: f + s for f in (*called, *wanted) for s in suffixes if f + s in header}
        numbers = {finding: _numbers(rows, column) for finding, column in columns.items()}
        probabilities = {f: values for f, values in numbers.items() if not np.isnan(values).all()}
        if not probabilities:
            raise RecipeError(f"has no scores for {wanted}, only the columns {list(header)}")
        return cls(
            name,
            [row["file"] for row in rows],
            probabilities,
            _numbers(rows, "quality_score"),
            _numbers(rows, "gradable"),
            {f: _threshold(rows, f, probabilities[f]) for f in called if f in probabilities},
        )

    def of(self, labelled: LabelledSet) -> "Scores":
        """The scores of a labelled set's images, in its order. Each must have exactly one row."""
        rows = _match([row["file"] for row in labelled.rows], labelled.folder, self.files)
        for found, row in zip(rows, labelled.rows, strict=True):
            if len(found) != 1:
                raise RecipeError(
                    f"{self.name}: has {len(found)} rows for {row['file']}, and should have one"
                )
        order = [found[0] for found in rows]
        return Scores(
            self.name,
            [self.files[row] for row in order],
            {finding: values[order] for finding, values in self.probabilities.items()},
            self.quality[order],
            self.gradable[order],
            self.thresholds,
        )


def flat(result: Mapping[str, Any]) -> Row:
    """A result's JSON form, as a row like those of `eyedge screen --format csv`."""
    row = {"file": str(result["file"]), "quality_score": str(result["quality"]["score"])}
    # A crop of the disc is never cleared, but a study of crops must count some as negative.
    quality = result["quality"]
    row["gradable"] = str(int(quality["gradable"] or quality.get("reasons") == ["disc_only"]))
    for name, finding in result["findings"].items():
        row[f"{name}_probability"] = str(finding["probability"])
        row[f"{name}_threshold"] = str(finding["threshold"])
        row[f"{name}_positive"] = str(int(finding["positive"]))
    return row


def _json_rows(source: Path) -> list[Row]:
    try:
        with source.open(encoding="utf-8-sig") as lines:
            return [flat(json.loads(line)) for line in lines if line.strip()]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise RecipeError(
            f"{source}: cannot be read as the output of `eyedge screen --format jsonl`: {error!r}"
        ) from error


def _threshold(rows: Sequence[Row], finding: str, probabilities: Array) -> float:
    """The engine's threshold, or if the file lacks it, the highest that makes the same calls."""
    stated, positive = (_numbers(rows, f"{finding}_{part}") for part in ("threshold", "positive"))
    known = np.concatenate([stated[stated > 0], probabilities[positive == 1]])
    threshold = float(known.min(initial=np.nextafter(1, 2)))
    if (probabilities[positive == 0] >= threshold).any():
        raise RecipeError(f"its rows call {finding} at different thresholds, as two packs would")
    return threshold


def _numbers(rows: Sequence[Row], column: str) -> Array:
    try:
        values = np.array([float(row.get(column, "").strip() or "nan") for row in rows])
    except ValueError as error:
        raise RecipeError(f"the column {column!r} must hold numbers: {error}") from error
    for row in np.flatnonzero((values < 0) | (values > 1))[:1]:
        raise RecipeError(
            f"{rows[row]['file']} has {column} = {values[row]}; wanted a probability from 0 to 1"
        )
    return values


def _match(labelled: Sequence[str], folder: Path, scored: Sequence[str]) -> list[list[int]]:
    """For each labelled file, the scored rows that name it, whatever folder they start from.

    One path must end with the whole of the other. Those that share most with the labelled file's
    full path win.
    """
    written: dict[str, list[int]] = defaultdict(list)
    for row, file in enumerate(scored):
        written[file].append(row)
    if all(file in written for file in labelled):
        return [written[file] for file in labelled]

    by_name: dict[str, list[tuple[int, tuple[str, ...]]]] = defaultdict(list)
    for row, file in enumerate(scored):
        parts = PureWindowsPath(file).parts[::-1]  # which reads either kind of slash
        by_name["".join(parts[:1])].append((row, parts))
    above, found = folder.resolve().parts[::-1], []
    for file in labelled:
        own = PureWindowsPath(file).parts[::-1]
        shared = {}
        for row, parts in by_name["".join(own[:1])]:
            if parts[: len(own)] == own[: len(parts)]:
                same = [a == b for a, b in zip(parts, own + above, strict=False)]
                shared[row] = [*same, False].index(False)
        found.append([row for row, count in shared.items() if count == max(shared.values())])
    claims = np.bincount([row for rows in found for row in rows], minlength=len(scored))
    return [[row for row in rows if claims[row] == 1] for rows in found]
