"""Write results as they come: a table for people, JSON Lines or CSV for programs."""

import csv
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, TextIO

from eyedge.pack.manifest import Manifest
from eyedge.screening import Result, Screener
from eyedge.screening.result import ADVICE
from eyedge.text import inert, printable

Extras = dict[str, Any]
"""`heatmaps`, each finding's file, and `disc`, its place and file, if they were asked for."""

HASH = "sha256"
"""The extra by which a result in `--out` names the content that it is of."""

_WIDEST_FILE_COLUMN = 60


class Format:
    """Writes to `out` whatever comes before, for and after the results."""

    def __init__(self, out: TextIO, screener: Screener, files: Sequence[str], hashed: bool) -> None:
        self._out, self._screener, self._files = out, screener, files

    def begin(self) -> None:
        pass

    def write(self, result: Result, extras: Extras) -> None:
        raise NotImplementedError

    def end(self, decisions: Counter[str]) -> None:
        pass


class JsonLines(Format):
    def write(self, result: Result, extras: Extras) -> None:
        print(json.dumps(result.to_dict() | extras), file=self._out)


class Csv(Format):
    def __init__(self, out: TextIO, screener: Screener, files: Sequence[str], hashed: bool) -> None:
        super().__init__(out, screener, files, hashed)
        columns = csv_columns(screener.pack.manifest) + [HASH] * hashed
        self._writer = csv.DictWriter(self._out, columns, lineterminator="\n")

    def begin(self) -> None:
        self._writer.writeheader()

    def write(self, result: Result, extras: Extras) -> None:
        row = {
            "file": inert(result.file or ""),
            "decision": result.decision,
            "error": inert(result.error or ""),
            "quality_score": result.quality.score,
            "gradable": int(result.quality.gradable),
            "reasons": "|".join(result.quality.reasons),
            "not_screened": inert("|".join(result.not_screened)),
            "pack": result.pack,
            "backend": result.backend,
            "precision": result.precision,
        }
        for name, finding in result.findings.items():
            row[f"{name}_probability"] = finding.probability
            row[f"{name}_positive"] = int(finding.positive)
        for name, phenotype in result.phenotypes.items():
            row[f"{name}_class"] = phenotype.label
            row |= {f"{name}_{k}_share": share for k, share in phenotype.probabilities.items()}
        if HASH in extras:
            row[HASH] = extras[HASH]
        self._writer.writerow(row)


class Table(Format):
    def begin(self) -> None:
        self._width = min(max(len(name) for name in ("FILE", *self._files)), _WIDEST_FILE_COLUMN)
        self._row("FILE", "DECISION", "QUALITY", "DETAIL")

    def write(self, result: Result, extras: Extras) -> None:
        score = f"{result.quality.score:.2f}" if result.findings else "-"
        self._row(result.file or "", result.decision.replace("_", " "), score, detail(result))
        for file in extras.get("heatmaps", {}).values():
            self._row("", "", "", file)

    def end(self, decisions: Counter[str]) -> None:
        screener, manifest = self._screener, self._screener.pack.manifest
        totals = ", ".join(f"{n} {name.replace('_', ' ')}" for name, n in decisions.most_common())
        for line in (
            "",
            f"{totals}. Pack {screener.pack.label}, on {screener.backend} in {screener.precision}.",
            f"Screened for: {', '.join(manifest.findings)}.",
            f"Not screened for: {', '.join(manifest.not_screened)}.",
        ):
            print(printable(line), file=self._out)

    def _row(self, file: str, decision: str, score: str, detail: str) -> None:
        line = f"{file:{self._width}}  {decision:11}  {score:7}  {detail}"
        print(printable(line), file=self._out)


FORMATS: dict[str, type[Format]] = {"table": Table, "jsonl": JsonLines, "csv": Csv}


def csv_columns(manifest: Manifest) -> list[str]:
    """The header for a pack's results."""
    columns = ["file", "decision", "error", "quality_score", "gradable", "reasons"]
    for name in manifest.findings:
        columns += [f"{name}_probability", f"{name}_positive"]
    columns += ["not_screened", "pack", "backend", "precision"]
    for model in manifest.models:
        if model.role == "phenotype":
            shares = [f"{model.name}_{output.name}_share" for output in model.outputs]
            columns += [f"{model.name}_class", *shares]
    return columns


def detail(result: Result) -> str:
    """Why the decision is what it is, in a few words."""
    if result.error:
        return result.error.removeprefix(f"{result.file}: ")
    referring = [f"{name} {result.findings[name].probability:.2f}" for name in result.referring]
    parts = [", ".join(referring), *(ADVICE[reason] for reason in result.quality.reasons[:1])]
    why = "; ".join(filter(None, parts)) or "every finding is under its threshold"
    kinds = (f"{k}: {p.label} {p.probabilities[p.label]:.2f}" for k, p in result.phenotypes.items())
    return "; ".join([why, *kinds])
