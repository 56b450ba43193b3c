"""Train the network that says whether a picture is a retina, and whether it can be graded."""

from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from sklearn.metrics import roc_auc_score
from tqdm import tqdm, trange

from eyedge.calibration.operating_points import GRADES
from eyedge.errors import RecipeError
from eyedge.evaluation.labels import LabelledSet
from eyedge.export.recipe_file import Labels, Section
from eyedge.imaging import Pixels, Preprocess, load_view
from eyedge.train.quality_examples import QualityExamples

_Count = Annotated[int, msgspec.Meta(ge=2)]


class Sharp(Labels, kw_only=True):
    """Photographs taken to be gradable, except those positive in a column of `hazy`."""

    hazy: tuple[str, ...]


class QualityRecipe(Section, kw_only=True):
    """What `eyedge train` reads."""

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


def train_quality(recipe: QualityRecipe, out: Path) -> float:
    """Write a timm state dict to `out`, and return its validation AUC for reject or not."""
    if not timm.is_model(recipe.architecture):
        raise RecipeError(f"timm has no architecture {recipe.architecture!r}")
    out.parent.mkdir(parents=True, exist_ok=True)
    side = recipe.preprocess.side
    validation = _graded(recipe.validation, side)
    examples = QualityExamples(
        _graded(recipe.graded, side), *_sharp_and_hazy(recipe.sharp, side), recipe.preprocess
    )

    torch.manual_seed(recipe.seed)
    rng = np.random.default_rng(recipe.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = timm.create_model(recipe.architecture, pretrained=recipe.pretrained, num_classes=2)
    network.to(device).to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), recipe.rate, weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, recipe.rate, recipe.steps)
    for _ in (progress := trange(recipe.steps, desc="Training", disable=None)):
        inputs, targets = (
            torch.from_numpy(array).to(device) for array in examples.batch(recipe.batch, rng)
        )
        logits = network(inputs.contiguous(memory_format=torch.channels_last))
        known = ~targets.isnan()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits[known], targets[known])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        progress.set_postfix(loss=loss.item(), refresh=False)

    network.cpu().eval()
    save_file({name: value.contiguous() for name, value in network.state_dict().items()}, out)
    with torch.inference_mode():
        scores = [
            network(torch.from_numpy(recipe.preprocess(crop)))[0, 0] for crop, _ in validation
        ]
    return float(roc_auc_score([gradable for _, gradable in validation], scores))


def _graded(section: Labels, side: int) -> list[tuple[Pixels, float]]:
    labelled = LabelledSet.read(section.labels, section.split)
    grades = labelled.column("quality", GRADES)
    graded = [
        (crop, float(grade))
        for crop, grade in zip(_crops(labelled.files, side), grades, strict=True)
        if crop is not None and not np.isnan(grade)
    ]
    if len({grade for _, grade in graded}) < 2:
        raise RecipeError(f"{section.labels}: the split needs both gradable and reject images")
    return graded


def _sharp_and_hazy(section: Sharp, side: int) -> tuple[list[Pixels], list[Pixels]]:
    labelled = LabelledSet.read(section.labels, section.split)
    columns = [labelled.column(name) for name in section.hazy]
    sharp: list[Pixels] = []
    hazy: list[Pixels] = []
    for row, crop in enumerate(_crops(labelled.files, side)):
        if crop is not None:
            (hazy if any(column[row] == 1 for column in columns) else sharp).append(crop)
    if not sharp:
        raise RecipeError(f"{section.labels}: the split has no sharp photograph of a fundus")
    return sharp, hazy


def _crops(files: list[Path], side: int) -> list[Pixels | None]:
    """Load each fundus, no more than half as large again as the network's input."""
    crops: list[Pixels | None] = []
    for file in tqdm(files, desc="Reading", disable=None):
        if (view := load_view(file, side)) is None:
            crops.append(None)
            continue
        image = Image.fromarray(view.pixels)
        image.thumbnail((side * 3 // 2, side * 3 // 2))
        crops.append(np.asarray(image))
    return crops
