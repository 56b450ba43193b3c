"""Self-supervised training of a ViT by DINO, with lightly's crops, projection head and loss.

A student sees two large and several small crops of each image. It learns to answer as its teacher,
a moving mean of itself, does for the large ones.
"""

import copy
import functools
import logging
import math
import warnings
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from lightly.loss import DINOLoss
from lightly.models.modules import DINOProjectionHead
from lightly.transforms import DINOTransform
from PIL import Image
from timm.optim import param_groups_weight_decay  # type: ignore[attr-defined]
from torch import Tensor, nn

from eyedge.errors import RecipeError
from eyedge.evaluation.artefacts import Rng
from eyedge.evaluation.labels import LabelledSet
from eyedge.export.sources.state import State
from eyedge.export.sources.trees import Tokens
from eyedge.imaging import Pixels
from eyedge.train import networks
from eyedge.train.disc_recipe import Dino, DinoRecipe
from eyedge.train.loop import Batches, optimise
from eyedge.train.run_folder import run_folder
from eyedge.train.squares import Squares, fingerprint

_MOMENTUM = 0.996  # the teacher's, at first; it rises to 1
_WEIGHT_DECAY = 0.1
_log = logging.getLogger(__name__)


class _Pair(nn.Module):
    """All that a run needs to be resumed: both networks, and how the loss has gone."""

    def __init__(self, wanted: Dino) -> None:
        super().__init__()
        sized = wanted.arguments | {"dynamic_img_size": True}
        backbone = networks.build(msgspec.structs.replace(wanted, arguments=sized), 0)
        self.student: Any = nn.Sequential(Tokens(backbone, {}).backbone)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # of lightly's weight normalisation
            heads = [
                DINOProjectionHead(backbone.embed_dim, output_dim=wanted.width, freeze_last_layer=1)
                for _ in range(2)
            ]
        self.teacher: Any = nn.Sequential(copy.deepcopy(backbone), heads[1])
        self.student.append(heads[0])
        self.teacher.requires_grad_(False).load_state_dict(self.student.state_dict())
        self.loss = DINOLoss(wanted.width)
        self.steps: Tensor
        self.losses: Tensor
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))
        self.register_buffer("losses", torch.zeros(wanted.epochs))


def pretrain_dino(recipe: DinoRecipe, out: Path) -> Path:
    """Write the teacher's backbone and its projection into `out`, and return the first's path."""
    wanted = recipe.dino
    with run_folder(out) as work:
        torch.manual_seed(recipe.seed)
        pair = _Pair(wanted).to(networks.DEVICE).train()
        patch = pair.student[0].patch_embed.patch_size[0]
        if wanted.local_side % patch or wanted.preprocess.side % patch:
            raise RecipeError(f"`side` and `local_side` must be multiples of the patch, {patch}")
        labelled = LabelledSet.whole(wanted.images).split(wanted.split).showing(wanted.shows)
        squares = Squares.read(labelled, wanted.preprocess, work / "squares", wanted.view)
        if len(squares) < wanted.batch:
            raise RecipeError(f"{wanted.images}: has fewer photographs than a `batch`")
        draw = functools.partial(_crops, squares, wanted)
        batches = Batches(draw, len(squares), wanted.batch, wanted.epochs, recipe.seed)

        def is_done() -> bool:
            epochs, part = divmod(int(pair.steps), batches.per_epoch)
            since = epochs - 1 - int(pair.losses[: epochs or 1].argmin())
            if done := not part and since >= wanted.patience:
                _log.info("DINO: stopping, since the loss has not fallen for %d epochs", since)
            return done

        groups = param_groups_weight_decay(pair.student, _WEIGHT_DECAY)
        groups = [group | {"lr": wanted.rate} for group in groups]
        step = functools.partial(_step, pair, wanted, len(batches))
        unfinished = work / f"{fingerprint(recipe, squares.digest)}.pt"
        optimise("DINO", pair, groups, batches, step, unfinished, is_done=is_done)
        networks.save(_projection(pair.teacher[1]), out / "projection.safetensors")
        networks.save(pair.teacher[0].state_dict(), path := out / "backbone.safetensors")
    return path


def _step(pair: _Pair, wanted: Dino, steps: int, epoch: int, _: Tensor, pixels: Tensor) -> float:
    """Each row of `pixels` holds its image's large crops, and then its small ones."""
    share = (1 - _MOMENTUM) * (1 + math.cos(math.pi * int(pair.steps) / steps)) / 2
    for mean, own in zip(pair.teacher.parameters(), pair.student.parameters(), strict=True):
        mean.lerp_(own.detach(), share)
    sides, count = (wanted.preprocess.side, wanted.local_side), len(pixels)
    large, small = (
        networks.inputs(
            part.reshape(count, -1, side, side, 3).transpose(0, 1).flatten(0, 1),
            msgspec.structs.replace(wanted.preprocess, side=side),
        )
        for part, side in zip(pixels.tensor_split([6 * sides[0] ** 2], dim=1), sides, strict=True)
    )
    with networks.fast_arithmetic():
        taught = pair.teacher.eval()(large)
        answers = torch.cat([pair.student(large), pair.student(small)])
    loss = pair.loss(taught.float().split(count), answers.float().split(count))
    loss.backward()
    pair.student[1].cancel_last_layer_gradients(epoch)
    pair.steps += 1
    pair.losses[epoch] += loss.detach()
    return float(loss.item())


def _crops(squares: Squares, wanted: Dino, row: int, rng: Rng) -> Pixels:
    """The bytes of an image's crops, end to end. lightly draws on the global generators."""
    transform = _transform(wanted.preprocess.side, wanted.local_side, wanted.local_crops)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed := int(rng.integers(2**32)))
        np.random.seed(seed)
        crops = transform(Image.fromarray(squares[row]))
    flat = torch.cat([crop.permute(1, 2, 0).flatten() for crop in crops])
    return np.asarray(flat.mul(255).round().byte().numpy(), np.uint8)


@functools.cache
def _transform(side: int, local_side: int, local_crops: int) -> Any:
    return DINOTransform(
        side, local_crop_size=local_side, n_local_views=local_crops, normalize=None
    )


def _projection(head: Any) -> State:
    """As plain linear layers, so that reading it needs no lightly."""
    state: State = {}
    for number, layer in enumerate(each for each in head.layers if isinstance(each, nn.Linear)):
        state |= {f"{number}.weight": layer.weight.data, f"{number}.bias": layer.bias.data}
    last = nn.functional.normalize(head.last_layer.weight_v.data, dim=1)
    return state | {"3.weight": last, "3.bias": torch.zeros(len(last))}
