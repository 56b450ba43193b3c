"""Write a study: JSON for programs, one self-contained page, and a summary for the terminal."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from eyedge.evaluation import plots
from eyedge.evaluation.bootstrap import Estimate
from eyedge.evaluation.cases import REFERRAL, Cases
from eyedge.evaluation.page import render
from eyedge.evaluation.study import Study
from eyedge.pack.folder import encode

PAGE, DATA = "evaluation.html", "evaluation.json"


def write_report(
    study: Study, images: Cases | None, pairs: Mapping[tuple[str, ...], str], folder: Path
) -> None:
    """Write both forms. They replace any earlier report in that folder."""
    curves = {f: plots.curves(images, f, study.protocol) for f in images.labels} if images else {}
    template = Path(__file__).with_name("report.html")
    page = render(template, study=study, curves=curves, pairs=pairs, referral=REFERRAL)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / DATA).write_bytes(encode(study))
    (folder / PAGE).write_text(page, encoding="utf-8")


def summary(study: Study) -> Iterator[str]:
    """The main figures, a line at a time."""
    if study.results:
        counts = (
            f"{c.cases} {level}s ({c.ungradable} ungradable)" for level, c in study.counts.items()
        )
        yield f"{study.subject}: {', '.join(counts)}. Per image, ungradable counted as referred:"
        findings = study.results["image"]["all"]
        width = max(map(len, findings))
        yield _row(width, "", "POSITIVES", "AUC", "SENSITIVITY", "SPECIFICITY")
        for name, a in findings.items():
            yield _row(width, name, a.positives, *map(_text, (a.auc, a.sensitivity, a.specificity)))
        level, results = list(study.results.items())[-1]
        combined = results["all"][REFERRAL]
        tests = {"Sensitivity": combined.sensitivity_test, "Specificity": combined.specificity_test}
        for name, test in tests.items():
            yield (
                f"{name} above {test.goal}, per {level}: {'met' if test.met else 'not shown'} "
                f"({test.hits} of {test.cases}, p = {test.p:.3g})."
            )
    for name, need in study.sample_size.items():
        size = (
            f"{need.cases} cases, or {need.patients} patients" if need.cases else "too many cases"
        )
        yield f"To show {name} above {need.goal} if it is truly {need.expected:.3f}: {size}."
    for finding, measures in study.comparison.get("image", {}).items():
        verdicts = (f"{name} {d.estimate.value:+.3f} {d.verdict}" for name, d in measures.items())
        yield f"Against {study.against}, {finding}: {', '.join(verdicts)}."
    for name, own in study.artefacts.items():
        rates = {"specificity": own.specificity, "sensitivity": own.sensitivity}
        changes = (f"{rate} {c.change.value:+.3f}" for rate, c in rates.items() if c)
        yield f"With {name}: {', '.join([f'{own.refused:.0%} refused', *changes])}."
    for pair in study.graders:
        yield f"Kappa between {' and '.join(pair.graders)}: {_text(pair.kappa)}."
    for name, found in study.phenotypes.items():
        yield f"{name}, on the {sum(map(sum, found.matrix))} images that were given a class:"
        yield from (line.strip() for line in found.lines())
    if study.dice:
        yield f"{study.subject}: mean Dice over {study.scans} B-scans:"
        yield from (f"  {name:12} {_text(estimate)}" for name, estimate in study.dice.items())
    for each in study.agreement:
        limits = (f"{e.value:.4g}" for e in (each.bias, each.lower_limit, each.upper_limit) if e)
        told = "; bias {}, limits of agreement {} to {}".format(*limits) if each.bias else ""
        yield f"{' and '.join(each.columns)}, {each.rows} rows: ICC {_text(each.icc)}{told}."


def _row(width: int, name: str, positives: object, *cells: str) -> str:
    return f"{name:{width}}  {positives:>9}  {'  '.join(f'{cell:22}' for cell in cells)}".rstrip()


def _text(estimate: Estimate | None) -> str:
    return str(estimate or "-")
