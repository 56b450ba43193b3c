"""A frozen timm backbone under a classical classifier, as low-shot training leaves it.

Each classifier is written in tensor operations, so it is traced with the backbone and runs on
every back end.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from eyedge.errors import RecipeError
from eyedge.export.model_recipe import Classifier, Frozen
from eyedge.export.sources.libraries import create_timm
from eyedge.export.sources.state import State, load_strictly, part_of, read_state

_NEIGHBOURS = 5
TRACE = 1e-20  # not zero, which an optimiser would fold away


class Features(torch.nn.Module):
    """The mean and both extremes, over the image, of each channel of some layers.

    A lesion fills too little of a photograph to move a mean, so the extremes matter.
    """

    def __init__(self, backbone: Any, layers: Sequence[int]) -> None:
        super().__init__()
        if not hasattr(backbone, "forward_intermediates"):
            raise RecipeError(f"timm does not give the inner layers of a {type(backbone).__name__}")
        count = len(backbone.feature_info)
        if not all(-count <= layer < count for layer in layers):
            raise RecipeError(f"its `layers` are 0 to {count - 1}, and {list(layers)} were named")
        self.backbone, self._layers = backbone, sorted({layer % count for layer in layers})

    def forward(self, images: Tensor) -> Tensor:
        cells = [layer.float() for layer in self.cells(images)]
        return torch.cat([part for c in cells for part in (c.mean(2), c.amax(2), c.amin(2))], dim=1)

    def cells(self, images: Tensor) -> list[Tensor]:
        """Each layer's output, shaped (images, channels, places)."""
        maps = self.backbone.forward_intermediates(
            images, indices=self._layers, norm=True, stop_early=True, intermediates_only=True
        )
        return [each.flatten(2) for each in maps]


class Head(torch.nn.Module):
    """Standardises features, scores them, and turns the score into a logit.

    A forest's comparisons would make a healthy score of NaN. So a trace of the features is added,
    too small to count, which keeps the logit from being finite unless they all are.
    """

    def __init__(self, kind: Classifier, tensors: State) -> None:
        super().__init__()
        self._score = _SCORES[kind]
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    def forward(self, features: Tensor) -> Tensor:
        own = dict(self.named_buffers())
        score = self._score((features - own["mean"]) / own["scale"], own)
        trace = TRACE * features.sum(dim=1)
        return (score * own["slope"] + own["intercept"] + trace)[:, None]


def from_frozen(recipe: Frozen) -> torch.nn.Module:
    """The checkpoint holds `backbone.*` and `head.*`."""
    state = read_state(recipe.checkpoint)
    backbone, head = part_of(state, "backbone."), part_of(state, "head.")
    if not head:
        raise RecipeError("holds no classifier, so low-shot training did not write it")
    network = create_timm(recipe.architecture, num_classes=0, **recipe.arguments)
    load_strictly(network, backbone)
    return torch.nn.Sequential(Features(network, recipe.layers), Head(recipe.classifier, head))


def _logistic(features: Tensor, own: Mapping[str, Tensor]) -> Tensor:
    return (features @ own["weights"])[:, 0]


def _svm(features: Tensor, own: Mapping[str, Tensor]) -> Tensor:
    return ((-_distances(features, own["vectors"])).exp() @ own["weights"])[:, 0]


def _neighbours(features: Tensor, own: Mapping[str, Tensor]) -> Tensor:
    """How much nearer the nearest positives are. Unlike a vote, this ranks every image."""
    healthy, diseased = (
        _distances(features, examples).topk(min(_NEIGHBOURS, len(examples)), largest=False)[0]
        for examples in (own["negatives"], own["positives"])
    )
    return healthy.mean(dim=1) - diseased.mean(dim=1)


def _forest(features: Tensor, own: Mapping[str, Tensor]) -> Tensor:
    return own["shares"].expand(len(features), -1).gather(1, leaves(features, own)).mean(dim=1)


def leaves(features: Tensor, own: Mapping[str, Tensor]) -> Tensor:
    """Walk all the trees at once, a level at a time. Both children of a leaf are itself."""
    passes = features.index_select(1, own["columns"]) <= own["cuts"]
    following = torch.where(passes, own["left"], own["right"])
    nodes = own["roots"].expand(len(features), -1)
    for _ in range(len(own["levels"])):
        nodes = following.gather(1, nodes)
    return nodes


def _distances(features: Tensor, examples: Tensor) -> Tensor:
    """Squared, and divided by the number of features."""
    lengths = features.square().sum(dim=1, keepdim=True) + examples.square().sum(dim=1)
    return (lengths - 2 * features @ examples.T) / features.shape[1]


_SCORES: dict[Classifier, Callable[[Tensor, Mapping[str, Tensor]], Tensor]] = {
    "logistic": _logistic,
    "svm": _svm,
    "neighbours": _neighbours,
    "forest": _forest,
}
