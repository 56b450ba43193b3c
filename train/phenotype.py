"""Add a disc phenotype to a pack: frozen ViT features under the best of two grids of trees."""

import logging
from pathlib import Path

import msgspec
import numpy as np

from eyedge.calibration.journal import Table
from eyedge.calibration.margins import FEWEST_IMAGES
from eyedge.errors import RecipeError, naming
from eyedge.evaluation.bootstrap import Bootstrap
from eyedge.evaluation.classes import Confusion, confusion
from eyedge.evaluation.framing import SHOWS
from eyedge.evaluation.graders import Agreement, agreements
from eyedge.evaluation.labels import LabelledSet
from eyedge.evaluation.page import render
from eyedge.export.build import export_pack
from eyedge.export.recipe import Recipe
from eyedge.export.recipe_file import read_recipe
from eyedge.export.sources.state import read_state
from eyedge.export.sources.trees import Tokens, Votes
from eyedge.pack import Pack
from eyedge.pack.folder import encode
from eyedge.train import disc_atlas, disc_classes, features, handover, networks, trees
from eyedge.train.disc_recipe import Kind, PhenotypeRecipe
from eyedge.train.run_folder import run_folder
from eyedge.train.squares import Squares, fingerprint

PAGE, DATA = "phenotype.html", "phenotype.json"
_KEPT = ("file", "patient", SHOWS)  # for parity, which compares numbers and needs no labels
_CLEAR = 0.1  # how far above chance the whole interval of its balanced accuracy must lie
_log = logging.getLogger(__name__)


class Report(msgspec.Struct, kw_only=True):
    """Everything in `phenotype.json`. `test` has the best trial of each kind; the first ships."""

    labels: str
    trained_on: dict[str, int]
    with_copies: int
    trials: list[trees.Trial]
    test: dict[Kind, Confusion]
    graders: list[Agreement]
    clusterings: dict[str, disc_atlas.Clustering] = {}


def add_phenotype(recipe: PhenotypeRecipe, out: Path) -> Path:
    """Write the classifier and its report into `out`, and return the pack that it joins."""
    wanted, data, seed = recipe.phenotype, recipe.data, recipe.seed
    base, labelled = Pack(wanted.extends), disc_classes.classed(data)
    names = sorted(set(labelled.text(data.column)))
    _export_tables(recipe, base, names, "", "")
    with naming(wanted.projection or wanted.architecture):
        projection = read_state(wanted.projection) if wanted.projection else {}
    network = Tokens(networks.build(wanted, 0), projection).to(networks.DEVICE)
    graders = _graders(labelled, recipe)
    with run_folder(out) as work:
        squares = Squares.read(labelled, wanted.preprocess, work / "squares", "disc")
        train, test = disc_classes.divided(squares, data, seed)
        if lost := set(names) - set(squares.labelled.text(data.column)):
            raise RecipeError(f"{data.labels}: no disc was found in any image of {min(lost)}")
        taught, truth = (
            np.searchsorted(names, s.labelled.text(data.column)) for s in (train, test)
        )
        copied, origins = disc_classes.balanced(
            train, taught, wanted.copies, seed, work / "squares"
        )
        folder = work / fingerprint(features.identity(wanted), wanted.projection)
        table, tested = (
            features.cached(lambda: network, s, wanted.preprocess, folder, exact=True)
            for s in (copied, test)
        )
        # A copy is learnt from only where its original is, and is never scored.
        parts = disc_classes.folds_of(train, train.labelled.text(data.column), wanted.folds, seed)
        folds = [(np.flatnonzero(np.isin(origins, own)), held) for own, held in parts]
        trials = trees.search(wanted, trees.Examples(table, taught[origins], folds), seed, work)

        votes, results = {}, {}
        for kind in dict.fromkeys(trial.kind for trial in trials):
            best = next(trial for trial in trials if trial.kind == kind)
            votes[kind] = Votes(
                trees.tensors_of(trees.fit(best, table, taught[origins], seed), table)
            )
            results[kind] = confusion(
                names, truth, votes[kind].shares(tested), test.labelled.patients
            )
        report = Report(
            labels=str(data.labels),
            trained_on=dict(zip(names, np.bincount(taught).tolist(), strict=True)),
            with_copies=len(copied),
            trials=trials,
            test=results,
            graders=graders,
        )
        chosen, found = votes[trials[0].kind], results[trials[0].kind]
        both = np.concatenate([table[: len(train)], tested])
        _write_report(report, recipe, network, train.joined(test), both, chosen, out)
        note = "\n".join(
            [
                f"`{wanted.name}` was learnt from {len(train)} discs, and tested on {len(test)} of "
                "other patients. With 95% intervals, which hold only for cameras and people like "
                "those:",
                *found.lines(),
            ]
        )
        _log.info("%s\nThe report is %s", note, out / PAGE)
        if not (found.balanced_accuracy and found.balanced_accuracy.low >= 1 / len(names) + _CLEAR):
            raise RecipeError(
                "its balanced accuracy is not shown to be well above chance, so there is no pack. "
                "Add examples, and run this again."
            )
        state = network.state_dict() | {f"trees.{k}": v for k, v in chosen.state_dict().items()}
        networks.save(state, out / f"{wanted.name}.safetensors")
        some = test.joined(train).take(range(min(len(both), max(len(test), 2 * FEWEST_IMAGES))))
        rows = [{k: v for k, v in row.items() if k in _KEPT} for row in some.labelled.rows]
        handover.write_labels(some.relabelled(rows).labelled, out / "labels.csv")
        origin = f"frozen, under {trials[0].kind} trees with {trials[0].settings}."
        written = handover.write_recipe(_export_tables(recipe, base, names, note, origin), out)
        export_pack(read_recipe(written, Recipe, None), out / "pack", out / "pack-report")
    return out / "pack"


def _graders(labelled: LabelledSet, recipe: PhenotypeRecipe) -> list[Agreement]:
    with Bootstrap(labelled.patients) as bootstrap:
        return agreements(labelled, recipe.data.graders, bootstrap)


def _write_report(
    report: Report,
    recipe: PhenotypeRecipe,
    network: Tokens,
    squares: Squares,
    table: Table,
    votes: Votes,
    out: Path,
) -> None:
    wanted, names = recipe.phenotype, np.array(squares.labelled.text(recipe.data.column))
    attention = {}
    for name, shares in zip(report.trained_on, votes.shares(table).T, strict=True):
        rows = [row for row in np.argsort(-shares).tolist() if names[row] == name]
        attention[name] = disc_atlas.attention_maps(
            network.backbone, wanted.preprocess, squares, rows
        )
    some = np.random.default_rng(recipe.seed).permutation(len(table))[: disc_atlas.MOST_CLUSTERED]
    count = min(wanted.clusters, len(some) - 1)
    drawn = disc_atlas.atlas(
        table[some], squares.take(some.tolist()), names[some].tolist(), count, recipe.seed
    )
    report.clusterings = drawn.clusterings
    heads = network.backbone.blocks[-1].attn.num_heads
    values = {"report": report, "attention": attention, "heads": heads, "atlas": drawn}
    page = render(Path(__file__).with_name(PAGE), name=wanted.name, **values)
    (out / DATA).write_bytes(encode(report))
    (out / PAGE).write_text(page, encoding="utf-8")


def _export_tables(
    recipe: PhenotypeRecipe, base: Pack, names: list[str], note: str, origin: str
) -> handover.Tables:
    wanted, manifest = recipe.phenotype, base.manifest
    if any(model.name == wanted.name for model in manifest.models):
        raise RecipeError(f"{base.label} already has {wanted.name!r}: choose another `name`")
    if wanted.when not in (None, *manifest.findings):
        raise RecipeError(f"`when` names {wanted.when}, and {base.label} has {manifest.findings}")
    model = handover.model_table(wanted.name, wanted, origin, "disc") | {
        "role": "phenotype",
        "source": "trees",
        "activation": "softmax",
        "classes": names,
        "precisions": ["fp32"],
    }
    tables = handover.extending(base, wanted.extends, wanted.name, note)
    tables |= {"parity": {"images": "labels.csv"}}
    tables |= {"models": [model | ({"when": wanted.when} if wanted.when else {})]}
    return handover.with_changes(tables, recipe.pack)
