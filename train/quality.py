"""Train the network that says whether a picture is a retina, gradable and in focus."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np
import timm
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from tqdm import tqdm

from eyedge.errors import RecipeError
from eyedge.evaluation.labels import LabelledSet
from eyedge.export.recipe_file import Labels, Section
from eyedge.export.sources.libraries import require_timm
from eyedge.imaging import Pixels, Preprocess, load_view
from eyedge.train import networks
from eyedge.train.quality_examples import FULL_SIDE, QualityExamples

_TARGETS = {"good": 1.0, "usable": 0.85, "reject": 0.0}  # the middle grade is nearer to reject
_T = TypeVar("_T")
_Count = Annotated[int, msgspec.Meta(ge=2)]


class Sharp(Labels, kw_only=True):
    """Photographs taken to be gradable, except those positive in a column of `hazy`."""

    hazy: tuple[str, ...]


class QualityRecipe(Section, kw_only=True):
    """What `eyedge train` reads. `focus` adds the output `sharp`."""

    architecture: str
    pretrained: bool
    steps: _Count
    batch: _Count
    rate: Annotated[float, msgspec.Meta(gt=0)]
    seed: int
    preprocess: Preprocess
    graded: Labels
    validation: Labels
    sharp: Sharp
    focus: bool = False


def train_quality(recipe: QualityRecipe, out: Path) -> float:
    """Write a timm state dict to `out`, and return its validation AUC for reject or not."""
    require_timm(recipe.architecture)
    out.parent.mkdir(parents=True, exist_ok=True)
    validation = _graded(recipe.validation)
    examples = QualityExamples(
        _graded(recipe.graded), *_sharp_and_hazy(recipe.sharp), recipe.preprocess
    )

    torch.manual_seed(recipe.seed)
    rng = np.random.default_rng(recipe.seed)
    outputs = 3 if recipe.focus else 2
    network = timm.create_model(recipe.architecture, recipe.pretrained, num_classes=outputs)
    network.to(networks.DEVICE).to(memory_format=torch.channels_last)
    # The mean of the last tenth or so of the steps is steadier than any one of them.
    averaging = get_ema_multi_avg_fn(max(0, 1 - 10 / recipe.steps))
    averaged = AveragedModel(network, multi_avg_fn=averaging, use_buffers=True)
    optimiser = torch.optim.AdamW(network.parameters(), recipe.rate, weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, recipe.rate, recipe.steps)
    batches = _ahead(lambda: examples.batch(recipe.batch, rng), recipe.steps)
    for batch in (progress := tqdm(batches, "Training", recipe.steps, disable=None)):
        inputs, targets = (torch.from_numpy(array).to(networks.DEVICE) for array in batch)
        logits = network(inputs.contiguous(memory_format=torch.channels_last))
        targets = targets[:, :outputs]
        known = ~targets.isnan()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits[known], targets[known])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        averaged.update_parameters(network)
        progress.set_postfix(loss=loss.item(), refresh=False)

    network = averaged.module.cpu().eval()
    networks.save(network.state_dict(), out)
    with torch.inference_mode():
        scores = [
            network(torch.from_numpy(recipe.preprocess(crop)))[0, 0] for crop, _ in validation
        ]
    return float(roc_auc_score([grade > 0 for _, grade in validation], scores))


def _ahead(make: Callable[[], _T], count: int) -> Iterator[_T]:
    """Make each item while the one before it is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(make)
        for _ in range(count):
            ready, coming = coming.result(), pool.submit(make)
            yield ready


def _graded(section: Labels) -> list[tuple[Pixels, float]]:
    labelled = LabelledSet.read(section.labels, section.split)
    grades = labelled.column("quality", _TARGETS)
    graded = [
        (crop, float(grade))
        for crop, grade in zip(_crops(labelled.files), grades, strict=True)
        if crop is not None and not np.isnan(grade)
    ]
    if len({grade > 0 for _, grade in graded}) < 2:
        raise RecipeError(f"{section.labels}: the split needs both gradable and reject images")
    return graded


def _sharp_and_hazy(section: Sharp) -> tuple[list[Pixels], list[Pixels]]:
    labelled = LabelledSet.read(section.labels, section.split)
    columns = [labelled.column(name) for name in section.hazy]
    sharp: list[Pixels] = []
    hazy: list[Pixels] = []
    for row, crop in enumerate(_crops(labelled.files)):
        if crop is not None:
            (hazy if any(column[row] == 1 for column in columns) else sharp).append(crop)
    if not sharp:
        raise RecipeError(f"{section.labels}: the split has no sharp photograph of a fundus")
    return sharp, hazy


def _crops(files: list[Path]) -> list[Pixels | None]:
    """Load each fundus, no larger than the size at which blur is measured."""
    crops: list[Pixels | None] = []
    for file in tqdm(files, desc="Reading", disable=None):
        if (view := load_view(file, FULL_SIDE)) is None:
            crops.append(None)
            continue
        image = Image.fromarray(view.pixels)
        image.thumbnail((FULL_SIDE, FULL_SIDE))
        crops.append(np.asarray(image))
    return crops
