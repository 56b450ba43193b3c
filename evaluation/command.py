"""Measure a pack, or a file of scores, against labels, as a clinical study would."""

import argparse
import dataclasses
import json
import logging
from contextlib import ExitStack
from pathlib import Path

from tqdm import tqdm

from eyedge.cli.options import add_disc_crops_option, add_runner_options
from eyedge.errors import EyedgeError, naming
from eyedge.evaluation import oct_study, report
from eyedge.evaluation.accuracy import Protocol
from eyedge.evaluation.bootstrap import Bootstrap
from eyedge.evaluation.classes import phenotypes_of, truth_for
from eyedge.evaluation.graders import agreements
from eyedge.evaluation.labels import LabelledSet
from eyedge.evaluation.robustness import robustness
from eyedge.evaluation.scores import Scores, flat
from eyedge.evaluation.study import Study, assess, compare, conclude
from eyedge.evaluation.subgroups import subgroups
from eyedge.screening import Result, Screener
from eyedge.text import printable

_log = logging.getLogger(__name__)
_USUAL = Protocol()
_OF_FINDINGS = ("scores", "threshold", "by", "against", "graders", "artefacts", "disc_crops")
_APART = "--dice and --agreement do not combine with the options for findings"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("labels", nargs="?", type=Path, help="a CSV or xlsx file, or a folder of class folders")
    add("--split", help="the split to evaluate, if the labels have any")
    add(
        "--out", type=Path, default=Path("evaluation"), metavar="FOLDER", help="default: evaluation"
    )
    add_runner_options(parser)
    add_disc_crops_option(parser)

    add = parser.add_argument_group("scores, in place of a pack").add_argument
    add("--scores", type=Path, metavar="FILE", help="from `eyedge screen`, or a table of your own")
    pairs = {"type": _pair, "action": "append", "default": [], "metavar": "COLUMN=VALUE"}
    add("--where", **pairs, help="take only these rows of the scores")  # type: ignore[arg-type]
    add(
        "--threshold",
        type=_threshold,
        action="append",
        default=[],
        metavar="[FINDING=]P",
        help="default: the engine's own, and 0.5 for a table of your own",
    )

    add = parser.add_argument_group("the protocol").add_argument
    for name, use in {
        "prevalence": "for predictive values and sample size",
        "sensitivity": "the goal",
        "specificity": "the goal",
        "margin": "of non-inferiority, in sensitivity and specificity",
        "auc-margin": "of non-inferiority, in AUC",
    }.items():
        usual = getattr(_USUAL, name.replace("-", "_"))
        add(f"--{name}", type=_share, default=usual, metavar="P", help=f"{use} (default: {usual})")
    add(
        "--expect",
        type=_share,
        nargs=2,
        metavar=("SENSITIVITY", "SPECIFICITY"),
        help="the true values to size a study for; this needs no labels",
    )

    add = parser.add_argument_group("further analyses").add_argument
    add("--by", action="append", default=[], metavar="COLUMN[:CUTS]", help="as sex, or age:40,60")
    add("--against", type=Path, metavar="OTHER", help="a pack, or scores, to compare with")
    add("--against-where", **pairs, help="as --where, for the other")  # type: ignore[arg-type]
    add("--graders", nargs="+", default=[], metavar="COLUMN", help="give kappa between these")
    add("--artefacts", action="store_true", help="screen again with dust, haze and the like added")

    add = parser.add_argument_group("masks and measurements, in place of findings").add_argument
    add("--dice", action="store_true", help="compare an OCT pack's masks with the `mask` column's")
    add(
        "--masks", type=Path, metavar="FOLDER", help="with --dice, these masks in place of a pack's"
    )
    add("--legend", type=Path, metavar="FILE", help="default: classes.csv, beside the labels")
    add("--agreement", nargs="+", default=[], metavar="COLUMN", help="give ICC and Bland-Altman")


def run(arguments: argparse.Namespace) -> int:
    _check(arguments)
    protocol = Protocol(*(getattr(arguments, name) for name in Protocol.__struct_fields__))
    split = f", split {arguments.split}" if arguments.split else ""
    study, images = Study(labels=f"{arguments.labels}{split}", protocol=protocol), None
    pairs = oct_study.add_agreement(study, arguments) if arguments.agreement else {}
    if arguments.dice:
        oct_study.add_dice(study, arguments)
    elif arguments.labels and not arguments.agreement:
        labelled = LabelledSet.whole(arguments.labels).split(arguments.split)
        for column in arguments.by:
            subgroups(labelled, column)  # so that a wrong name is not found only after screening
        with Bootstrap(labelled.patients) as bootstrap, ExitStack() as screeners:
            study.graders = agreements(labelled, arguments.graders, bootstrap)
            own, other = _open(arguments, labelled, screeners)
            if isinstance(screener := own, Screener):
                results = _screen(screener, labelled, arguments.out / "scores.jsonl")
                study.subject, study.phenotypes = _name(screener), phenotypes_of(labelled, results)
                labelled_findings = labelled.labels(_findings(screener, arguments))
                own = _of_results(screener, results, labelled) if labelled_findings else None
            if isinstance(own, Scores):
                scores = _with_thresholds(own, arguments)
                cases = assess(study, labelled, scores, arguments.by, bootstrap)
                images = cases["image"]
            if isinstance(other, Screener):
                results = _screen(other, labelled, arguments.out / "against.jsonl")
                other = _of_results(other, results, labelled)
            if own and other:
                compare(study, labelled, cases, _with_thresholds(other, arguments), bootstrap)
            if arguments.artefacts and isinstance(screener, Screener):
                study.artefacts = robustness(screener, labelled, bootstrap)
    conclude(study, arguments.expect)
    print("\n".join(map(printable, report.summary(study))))
    if arguments.labels:
        report.write_report(study, images, pairs, arguments.out)
        print(f"The report is {arguments.out / report.PAGE}")
    return 0


def _check(arguments: argparse.Namespace) -> None:
    of_oct = arguments.dice or arguments.agreement
    for wrong, message in (
        (not (arguments.labels or arguments.expect), "name the labels, or give --expect"),
        (arguments.scores and arguments.pack, "give --pack or --scores, not both"),
        (arguments.scores and arguments.artefacts, "--artefacts needs a pack, not --scores"),
        (arguments.where and not arguments.scores, "--where chooses among --scores"),
        (arguments.against_where and not arguments.against, "--against-where needs --against"),
        (len(arguments.graders) == 1, "--graders needs two columns or more"),
        (len(set(arguments.agreement)) == 1, "--agreement needs two columns or more"),
        ((arguments.masks or arguments.legend) and not arguments.dice, "give --dice too"),
        (arguments.masks and arguments.pack, "give --pack or --masks, not both"),
        (of_oct and not arguments.labels, "name the table"),
        (of_oct and any(getattr(arguments, name) for name in _OF_FINDINGS), _APART),
        (arguments.disc_crops and arguments.artefacts, "--artefacts needs whole photographs"),
    ):
        if wrong:
            raise EyedgeError(message)


def _open(
    arguments: argparse.Namespace, labelled: LabelledSet, screeners: ExitStack
) -> tuple[Screener | Scores | None, Screener | Scores | None]:
    """What is evaluated, and what it is compared with. Graders alone need neither."""

    def screener(pack: Path | None) -> Screener:
        return screeners.enter_context(
            Screener(pack, arguments.backend, arguments.precision, arguments.disc_crops, bulk=True)
        )

    def stored(file: Path, where: list[tuple[str, str]]) -> Scores:
        return Scores.read(file, labelled.findings, dict(where)).of(labelled)

    other: Screener | Scores | None = None
    if path := arguments.against:
        is_pack = path.is_dir() or path.suffix.lower() == ".zip"
        other = screener(path) if is_pack else stored(path, arguments.against_where)
    if arguments.scores:
        return stored(arguments.scores, arguments.where), other
    own = screener(arguments.pack)
    classed = [
        truth_for(labelled, model.name, [output.name for output in model.outputs]) is not None
        for model in own.pack.manifest.models
        if model.role == "phenotype" and not other
    ]
    if not labelled.labels(findings := _findings(own, arguments)) and not any(classed):
        if arguments.graders and not other:
            return None, None
        raise EyedgeError(f"{labelled.source}: has no labels for any of {findings}")
    return own, other


def _findings(screener: Screener, arguments: argparse.Namespace) -> list[str]:
    """Those that it can score on these images."""
    models = screener.pack.manifest.detectors
    return [
        o.name for m in models if m.view == "disc" or not arguments.disc_crops for o in m.outputs
    ]


def _with_thresholds(scores: Scores, arguments: argparse.Namespace) -> Scores:
    asked = dict(arguments.threshold)
    if unknown := asked.keys() - {"", *scores.probabilities}:
        raise EyedgeError(f"{scores.name}: has no scores for {min(unknown)}, given in --threshold")
    thresholds = {
        name: asked.get(name) or asked.get("") or scores.thresholds.get(name, 0.5)
        for name in scores.probabilities
    }
    return dataclasses.replace(scores, thresholds=thresholds)


def _screen(screener: Screener, labelled: LabelledSet, keep: Path) -> list[Result]:
    """A missing file is a fault in the labels, where one that cannot be read is ungradable."""
    files = labelled.files
    if missing := [file for file in files if not file.exists()]:
        raise EyedgeError(
            f"{labelled.source}: {len(missing)} files are missing, such as {missing[0]}"
        )
    keep.parent.mkdir(parents=True, exist_ok=True)
    results = []
    with keep.open("w", encoding="utf-8") as lines:
        for result in tqdm(
            screener.screen_many(files), "Screening", len(files), False, disable=None
        ):
            if result.error:
                _log.warning("%s. It counts as ungradable.", printable(result.error))
            print(json.dumps(result.to_dict()), file=lines)
            results.append(result)
    return results


def _of_results(screener: Screener, results: list[Result], labelled: LabelledSet) -> Scores:
    rows = [flat(result.to_dict()) for result in results]
    with naming(labelled.source):
        return Scores.of_rows(_name(screener), rows, screener.pack.manifest.findings)


def _name(screener: Screener) -> str:
    return f"{screener.pack.label} on {screener.backend} in {screener.precision}"


def _share(text: str) -> float:
    if not 0 < (value := float(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return value


def _threshold(text: str) -> tuple[str, float]:
    finding, _, value = text.rpartition("=")
    return finding, _share(value)


def _pair(text: str) -> tuple[str, str]:
    column, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"wanted COLUMN=VALUE, not {text}")
    return column, value
