"""The part of a pack that decisions depend on."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eyedge.pack.model import Output, Refinement

_Logits = Mapping[str, NDArray[Any]]


class Rules(NamedTuple):
    """Each model's outputs by its name, and the names of those that are not detectors."""

    outputs: Mapping[str, Sequence[Output]]
    gate: str | None
    min_fundus_px: int
    refiners: Mapping[str, Refinement] = {}
    phenotypes: Collection[str] = ()

    @property
    def detectors(self) -> list[str]:
        others = {self.gate, *self.refiners, *self.phenotypes}
        return [name for name in self.outputs if name not in others]

    def in_doubt(self, refiner: str, logits: _Logits) -> NDArray[np.bool_]:
        """Whether the finding that a refiner looks at again is not clearly low."""
        model, place = self._refined_by(refiner)
        least = min(self.refiners[refiner].above, self.outputs[model][place].cut)
        return np.asarray(logits[model][..., place] >= least)

    def refined(self, logits: _Logits) -> dict[str, NDArray[Any]]:
        """The logits of one image or of many, after each refiner among them has had its say."""
        blended = dict(logits)
        for refiner in self.refiners.keys() & logits.keys():
            model, place = self._refined_by(refiner)
            blended[model] = own = np.array(blended[model], np.float64)
            second = self.refiners[refiner].blend(own[..., place], logits[refiner][..., 0])
            own[..., place] = np.where(self.in_doubt(refiner, logits), second, own[..., place])
        return blended

    def _refined_by(self, refiner: str) -> tuple[str, int]:
        return next(
            (model, place)
            for model in self.detectors
            for place, output in enumerate(self.outputs[model])
            if output.name == self.outputs[refiner][0].name
        )
