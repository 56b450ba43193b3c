"""Run a model's source on every image that the export will need, and keep its graph on disk.

The network is then let go, so only one is ever in memory, and never beside its variants.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eyedge.calibration.activations import Tensor
from eyedge.calibration.journal import Journal, Table
from eyedge.calibration.photographs import Photographs
from eyedge.calibration.scoring import score
from eyedge.calibration.store import Store
from eyedge.errors import RecipeError, naming
from eyedge.evaluation.artefacts import spoil
from eyedge.export.adaptor import adapt, attach, finding_logits
from eyedge.export.model_recipe import AnyModel
from eyedge.export.sets import Sets
from eyedge.export.sources import Source, open_source
from eyedge.export.tidy import tidy
from eyedge.imaging import Pixels


class Reference(NamedTuple):
    """`fitting` and `spoiled` are the logits on the images that set the model's thresholds."""

    recipe: AnyModel
    store: Store
    graph: Path
    parity: Table
    golden: Table
    fitting: Table
    spoiled: Table


def load(recipe: AnyModel, store: Store, golden: Sequence[Pixels]) -> Source:
    """Open a source, and check that it gives the logits that its recipe describes."""
    with naming(recipe.checkpoint):
        try:
            source = open_source(recipe, store)
            tensors = [adapt(recipe.input.on_device(crop), recipe.input) for crop in golden]
            raw = np.array([source.infer(tensor).reshape(-1) for tensor in tensors], np.float32)
        except RecipeError:
            raise
        except Exception as error:  # each library refuses a wrong size or argument in its own way
            raise RecipeError(f"does not run as the recipe describes: {error}") from error
        if raw.shape[1] != recipe.width:
            raise RecipeError(
                f"has {raw.shape[1]} outputs, but a {recipe.activation} head for "
                f"{list(recipe.classes or ())} has {recipe.width}"
            )
        if not np.isfinite(raw).all():
            raise RecipeError("its outputs are not finite")
    return source


def run_reference(
    recipe: AnyModel, store: Store, sets: Sets, golden: Sequence[Pixels], journal: Journal
) -> Reference:
    """Trace the model, then score the parity, golden and threshold images with its source."""
    source, preprocess = load(recipe, store, golden), recipe.input.on_device
    with naming(recipe.checkpoint):
        attach(model := source.graph(), recipe)
    saved = store.save(tidy(model, store), "traced.onnx")
    del model
    key, title = (saved.digest, "source"), f"{recipe.name}, as trained"
    raws, view = [], recipe.view

    def infer(tensor: Tensor) -> Table:
        raws.append(source.infer(adapt(tensor, recipe.input)))
        return finding_logits(raws[-1], recipe)

    def spoiled_logits(healthy: Photographs) -> Table:
        def compute(row: int) -> Table:
            rng = np.random.default_rng(int(healthy.digests[row], 16))
            return infer(preprocess(spoil(healthy.crop(row), rng))).ravel()

        return journal.table(
            title, (key, "spoiled", preprocess, healthy.side, view), healthy.digests, compute
        )

    parity = score(journal, title, key, infer, preprocess, sets.parity.seen_as(view))
    golden_logits = np.concatenate([infer(preprocess(crop)) for crop in golden])
    varies = len(raws) > len(golden) and np.ptp(raws, axis=0).any()
    if varies and np.min(raws) >= 0 and np.max(raws) <= 1:
        raise RecipeError(
            f"{recipe.checkpoint}: every output lies between 0 and 1, as probabilities do. "
            "eyedge needs logits: take the final activation off the network."
        )
    fitting = {"quality": sets.quality, "detector": sets.findings}.get(recipe.role)
    healthy = sets.healthy if recipe.role == "detector" else None
    nothing = np.empty((0, len(recipe.outputs)), np.float32)
    return Reference(
        recipe,
        store,
        saved.path,
        parity,
        golden_logits,
        score(journal, title, key, infer, preprocess, fitting.seen_as(view))
        if fitting
        else nothing,
        spoiled_logits(healthy.seen_as(view)) if healthy else nothing,
    )
