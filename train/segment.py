"""Train U-Nets to segment B-scans, a fold at a time, and hand them over to export."""

import functools
import hashlib
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import torch
from msgspec import Meta
from numpy.typing import NDArray
from sklearn.model_selection import GroupKFold
from torch import Tensor
from torch.nn import functional

from eyedge.errors import RecipeError
from eyedge.evaluation.artefacts import Rng
from eyedge.evaluation.masks import MaskedSet, dice, mean_dice
from eyedge.export.recipe_file import Section
from eyedge.export.segmenter_recipe import SegmenterRecipe
from eyedge.export.sources.state import State, read_state
from eyedge.export.sources.unet import Shape, UNet
from eyedge.oct.feed import Feed, Length
from eyedge.tables import write_table
from eyedge.train import handover, networks
from eyedge.train.loop import Batches, optimise
from eyedge.train.recipe import Count, Data, Rate, Seed
from eyedge.train.run_folder import run_folder
from eyedge.train.scan_augment import Example, vary
from eyedge.train.splits import require_apart
from eyedge.train.squares import fingerprint

_log = logging.getLogger(__name__)
_CROPPED = 0.86  # of the epochs see only a window around the tissue: the rest is mostly empty
_WINDOW = (1 / 2, 2 / 3)  # of the height and the width
_COARSE = 0.2  # the weight of the loss on a coarser stage's logits


class Segment(Section, kw_only=True):
    """With more `folds` than one, they are drawn from the training and validation splits."""

    legend: Path | None = None
    shape: Shape
    height: Length
    width: Length
    folds: Count = 5
    epochs: Count
    batch: Annotated[int, Meta(ge=2)] = 8
    rate: Rate = 0.005

    def __post_init__(self) -> None:
        self.shape.check_fits(self.height, self.width)


class SegmentRecipe(Section, kw_only=True):
    """What trains a segmenter. `pack` holds any keys of its export recipe that should differ."""

    seed: Seed = 0
    data: Data
    oct_segment: Segment
    pack: dict[str, Any] = {}


def train_segmenter(recipe: SegmentRecipe, out: Path) -> Path:
    """Write each fold's checkpoint into `out`, and return the export recipe's path."""
    wanted, whole = (
        recipe.oct_segment,
        MaskedSet.read(recipe.data.labels, recipe.oct_segment.legend),
    )
    _export_tables(recipe, "", 0)
    scans, folds = _folds(recipe, whole)
    examples = [Example.of(*pair) for pair in scans]
    digests = [hashlib.sha256(e.scan.tobytes()).hexdigest() for e in examples]
    for _, held in folds:
        sides = ["held out" if row in held else "training" for row in range(len(scans))]
        require_apart(scans.labelled, sides, digests)
    with run_folder(out) as work:
        table = []
        for number, (taught, held) in enumerate(folds):
            own = [examples[row] for row in taught]
            masks = hashlib.sha256(b"".join(e.mask.tobytes() for e in own)).hexdigest()
            key = fingerprint(recipe.seed, number, wanted, [digests[row] for row in taught], masks)
            network = UNet(wanted.shape, len(scans.classes))
            if not (checkpoint := work / f"{key}.safetensors").exists():
                seed, unfinished = recipe.seed * 100 + number, checkpoint.with_suffix(".pt")
                state = _fit(wanted, len(scans.classes), own, f"fold {number}", seed, unfinished)
                networks.save(state, checkpoint)
            shutil.copyfile(checkpoint, out / f"fold-{number}.safetensors")
            network.load_state_dict(read_state(checkpoint))
            table += _validate(wanted, network, [examples[row] for row in held], len(scans.classes))
        validated = scans.take(row for _, held in folds for row in held)
        found = mean_dice(table, scans.classes, validated.labelled.patients)
        lines = [f"Dice on {len(table)} held-out scans, with 95% intervals:\n"]
        lines += [f"- {name}: {estimate or 'absent'}" for name, estimate in found.items()]
        _log.info("%s", notes := "\n".join(lines))
        _write_scans(scans, folds[0][1], out)
        return handover.write_recipe(_export_tables(recipe, notes, len(folds[0][0])), out)


def _folds(
    recipe: SegmentRecipe, whole: MaskedSet
) -> tuple[MaskedSet, list[tuple[list[int], list[int]]]]:
    """The scans to use, and each fold's rows of those to train on and to hold out."""
    data, count, labelled = recipe.data, recipe.oct_segment.folds, whole.labelled
    if "split" in labelled.rows[0]:
        require_apart(labelled, splits := labelled.text("split"))
        labelled.split(data.train)
        whole = whole.take(n for n, of in enumerate(splits) if of in (data.train, data.validation))
        held = np.array(whole.labelled.text("split")) != data.train
        if count == 1 and held.any():
            return whole, [(np.flatnonzero(~held).tolist(), np.flatnonzero(held).tolist())]
    patients, parts = whole.labelled.patients, count if count > 1 else 5
    if len(set(patients)) < parts:
        raise RecipeError(f"{labelled.source}: needs {parts} patients, to hold some out in turn")
    folds = GroupKFold(parts).split(patients, groups=patients)
    return whole, [(taught.tolist(), held.tolist()) for taught, held in folds][:count]


def _fit(
    wanted: Segment, classes: int, examples: Sequence[Example], title: str, seed: int, keep: Path
) -> State:
    torch.manual_seed(seed)
    network: Any = UNet(wanted.shape, classes).to(networks.DEVICE)
    network.to(memory_format=torch.channels_last).train()
    units = np.prod(wanted.shape.strides, axis=0)
    window = (np.ceil(np.multiply((wanted.height, wanted.width), _WINDOW) / units) * units).astype(
        int
    )

    def step(epoch: int, _: Tensor, pairs: Tensor) -> float:
        if epoch < _CROPPED * wanted.epochs:
            pairs = torch.stack([_around_tissue(pair, window.tolist()) for pair in pairs])
        pairs, heads = pairs.to(networks.DEVICE), network.decoder.seg_layers
        images = (pairs[:, :1] / 255).contiguous(memory_format=torch.channels_last)
        with networks.fast_arithmetic():
            stages = network.decoded(images)
            fine, coarse = (heads[n](stages[n]) for n in (-1, max(0, len(stages) - 3)))
        truth = pairs[:, 1].long()
        sparse = functional.interpolate(pairs[:, 1:], coarse.shape[2:], mode="nearest-exact")
        loss = _loss(fine, truth) + _COARSE * _loss(coarse, sparse[:, 0].long())
        loss.backward()
        return loss.item()

    draw = functools.partial(_draw, examples, (wanted.height, wanted.width))
    batches = Batches(draw, len(examples), wanted.batch, wanted.epochs, seed)
    groups = [{"params": network.parameters(), "lr": wanted.rate, "weight_decay": 0.05}]
    return optimise(title, network, groups, batches, step, keep)


def _draw(
    examples: Sequence[Example], shape: tuple[int, int], row: int, rng: Rng
) -> NDArray[np.uint8]:
    return vary(examples[row], shape, rng)


def _around_tissue(pair: Tensor, window: Sequence[int]) -> Tensor:
    rows, columns = window
    pair = pair.narrow(2, int(torch.randint(pair.shape[2] - columns + 1, ())), columns)
    weights = (pair[1] > 0).sum(dim=1) + 1e-3
    start = int(torch.multinomial(weights, 1)) - rows // 2
    start = min(max(start, 0), pair.shape[1] - rows)
    return pair[:, start : start + rows]


def _loss(logits: Tensor, truth: Tensor) -> Tensor:
    """Cross-entropy, and soft Dice so that a thin layer counts as much as a thick one."""
    stretched = functional.interpolate(
        logits.float().contiguous(), truth.shape[1:], mode="bilinear"
    )
    chances = stretched.log_softmax(dim=1)
    right, classes = chances.gather(1, truth[:, None]).flatten(), logits.shape[1]
    shared = right.new_zeros(classes).index_add(0, truth.flatten(), right.exp())
    sizes = chances.exp().sum(dim=(0, 2, 3)) + truth.flatten().bincount(minlength=classes)
    return 1 - ((2 * shared + 1) / (sizes + 1))[1:].mean() - 2 * right.mean()


def _validate(
    wanted: Segment, network: UNet, examples: Sequence[Example], classes: int
) -> list[NDArray[np.float64]]:
    feed = Feed.stretching(wanted.height, wanted.width)
    network.to(networks.DEVICE).eval()

    @torch.inference_mode()
    def forward(tensor: NDArray[np.float32]) -> Any:
        return network(torch.from_numpy(tensor).to(networks.DEVICE)).cpu().numpy()

    return [dice(e.mask, feed.segment(forward, e.scan), classes) for e in examples]


def _write_scans(scans: MaskedSet, held: Sequence[int], out: Path) -> None:
    """The first fold's held-out scans serve for parity, and its others for calibration."""
    labelled = scans.labelled
    rows = [
        {"file": file, "mask": (scans.masks / row["mask"]).absolute(), "patient": row["patient"]}
        | {"split": "val" if number in held else "train"}
        for number, (file, row) in enumerate(
            zip(handover.absolute_files(labelled), labelled.rows, strict=True)
        )
    ]
    write_table(rows, out / "labels.csv")
    write_table([msgspec.structs.asdict(label) for label in scans.legend], out / "classes.csv")


def _export_tables(recipe: SegmentRecipe, notes: str, scans: int) -> handover.Tables:
    wanted, changes = recipe.oct_segment, dict(recipe.pack)
    segmenter = {
        "source": "unet",
        "checkpoints": [f"fold-{number}.safetensors" for number in range(wanted.folds)],
        "legend": "classes.csv",
        "shape": msgspec.structs.asdict(wanted.shape),
        "height": wanted.height,
        "width": wanted.width,
        "licence": "Not stated",
        "origin": f"A U-Net, trained from random weights for {wanted.epochs} epochs on {scans} "
        "B-scans" + (f", in each of {wanted.folds} folds." if wanted.folds > 1 else "."),
    } | {key: changes.pop(key) for key in ("licence", "precisions") if key in changes}
    tables = {"name": "oct", "version": "1", "notes": notes, "segmenter": segmenter}
    tables["calibration"] = {"images": "labels.csv", "split": "train"}
    tables["parity"] = {"images": "labels.csv", "split": "val"}
    return handover.with_changes(tables, changes, SegmenterRecipe)
