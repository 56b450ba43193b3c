"""The optimisation loop: seeded, with progress, and resumable at any step."""

import io
import logging
import math
import multiprocessing
import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from eyedge.errors import RecipeError
from eyedge.evaluation.artefacts import Rng
from eyedge.export.sources.state import State
from eyedge.imaging import Pixels
from eyedge.train.networks import DEVICE
from eyedge.train.squares import write_whole

_log = logging.getLogger(__name__)
_SAVE_EVERY = 120  # seconds
_WARM_UP = 0.05  # of the steps
_AVERAGED = 0.1  # the weights kept are a moving mean over about this share of the steps

Step = Callable[[int, Tensor, Tensor], float]
"""Given the epoch, some rows and their pixels, it leaves gradients behind and returns the loss."""


@dataclass(frozen=True)
class Batches(Dataset[tuple[Tensor, Tensor]]):
    """Batch n is the same in every run, whoever makes it and wherever the run resumed."""

    draw: Callable[[int, Rng], Pixels]
    images: int
    size: int
    epochs: int
    seed: int

    @property
    def per_epoch(self) -> int:
        """An epoch's batches are of nearly equal size, since a norm needs more than one image."""
        return max(1, round(self.images / self.size))

    def __len__(self) -> int:
        return self.epochs * self.per_epoch

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        epoch, place = divmod(step, self.per_epoch)
        order = np.random.default_rng([self.seed, epoch]).permutation(self.images)
        rows = np.array_split(order, self.per_epoch)[place]
        rng = np.random.default_rng([self.seed, epoch, place, 1])
        pixels = np.array([self.draw(row, rng) for row in rows.tolist()])
        return torch.from_numpy(rows), torch.from_numpy(pixels)


def optimise(
    title: str,
    network: torch.nn.Module,
    groups: Sequence[dict[str, Any]],
    batches: Batches,
    step: Step,
    unfinished: Path | None,
    after_epoch: Callable[[], str] = str,
    is_done: Callable[[], bool] = bool,
) -> State:
    """Train with AdamW on a cosine schedule, and return the averaged weights.

    Progress is kept in `unfinished`, and taken up from there if that file exists. Training
    ends early once it `is_done`.
    """
    optimiser = torch.optim.AdamW(list(groups), fused=True)
    peaks = [group["lr"] for group in optimiser.param_groups]
    state, first = network.state_dict(), 0
    average = {name: tensor.clone() for name, tensor in state.items()}
    if unfinished and unfinished.exists():
        saved = torch.load(unfinished, DEVICE, weights_only=True)
        network.load_state_dict(saved["network"])
        optimiser.load_state_dict(saved["optimiser"])
        average, first = saved["average"], saved["step"]
        _log.info("%s: resuming at step %d of %d", title, first, len(batches))

    saved_at, losses = time.monotonic(), []
    bar = tqdm(_loaded(batches, first), title, len(batches), False, initial=first, disable=None)
    for number, (rows, pixels) in enumerate(bar, first):
        if is_done():
            break
        torch.manual_seed(batches.seed * 1_000_003 + number)
        for group, peak in zip(optimiser.param_groups, peaks, strict=True):
            group["lr"] = peak * _share_of_peak((number + 0.5) / len(batches))
        optimiser.zero_grad()
        epoch = number // batches.per_epoch
        losses.append(step(epoch, rows, pixels))
        if not torch.nn.utils.clip_grad_norm_(network.parameters(), 1).isfinite():
            raise RecipeError(f"{title}: diverged at step {number + 1}. Lower its `rate`.")
        optimiser.step()
        weight = max(1 / (number + 1), min(1, 1 / (_AVERAGED * len(batches))))
        for name, tensor in state.items():
            kept = average[name]
            kept.lerp_(tensor, weight) if tensor.is_floating_point() else kept.copy_(tensor)
        bar.set_postfix(loss=np.mean(losses[-50:]), refresh=False)

        ends_epoch = (number + 1) % batches.per_epoch == 0
        if unfinished and (ends_epoch or time.monotonic() - saved_at > _SAVE_EVERY):
            progress = {"network": network.state_dict(), "optimiser": optimiser.state_dict()}
            torch.save(progress | {"average": average, "step": number + 1}, data := io.BytesIO())
            write_whole(unfinished, data.getvalue())
            saved_at = time.monotonic()
        if unfinished and ends_epoch:
            bar.clear()
            done = f"{title}: epoch {epoch + 1} of {batches.epochs}, loss {np.mean(losses):.3f}"
            _log.info("%s%s", done, after_epoch())
            losses.clear()
    return average


def _share_of_peak(done: float) -> float:
    return min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)


def _loaded(batches: Batches, first: int) -> Iterable[tuple[Tensor, Tensor]]:
    """Workers are forked, since `draw` is a closure over every image and cannot be sent."""
    is_daemon = multiprocessing.current_process().daemon  # as a Dask worker is
    workers = _spare_cores() if hasattr(os, "fork") and not is_daemon else 0
    return DataLoader(
        batches,
        batch_size=None,
        sampler=range(first, len(batches)),
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
        pin_memory=DEVICE.type == "cuda",
        worker_init_fn=_one_thread,
    )


def _spare_cores() -> int:
    """With a GPU, the processor's cores are free to augment."""
    return min(12, torch.get_num_threads() - 1) if DEVICE.type == "cuda" else 0


def _one_thread(_: int) -> None:
    cv2.setNumThreads(0)
