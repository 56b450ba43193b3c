"""A result, together with what it was made from."""

from collections.abc import Iterable
from dataclasses import dataclass

from eyedge.imaging import Pixels, View
from eyedge.runtime import Inference, Runner
from eyedge.screening import heatmap
from eyedge.screening.result import Result


@dataclass(frozen=True, eq=False)
class Examination:
    """`view` is None if no fundus was found."""

    result: Result
    view: View | None
    inference: Inference
    _runner: Runner

    def heatmaps(self, findings: Iterable[str] | None = None) -> dict[str, Pixels]:
        """An RGB picture of the evidence for each of `findings`, by default the positive ones.

        A network with no class activation maps is run 72 more times, so its `Screener`
        must still be open.
        """
        found = self.result.findings
        wanted = {k for k, f in found.items() if f.positive} if findings is None else set(findings)
        if self.view is None or not wanted.intersection(found):
            return {}
        square, pictures = heatmap.square_of(self.view.pixels), {}
        occlusion: dict[str, heatmap.Maps] = {}
        for model in (network.model for network in self._runner.networks):
            for index, output in enumerate(model.outputs):
                if model.role == "detector" and output.name in wanted:
                    if model.evidence and model.name in self.inference.evidence:
                        maps, covers = self.inference.evidence, model.evidence.covers
                    else:
                        occlusion = occlusion or heatmap.by_occlusion(square, self._runner.run)
                        maps, covers = occlusion, 1.0
                    pictures[output.name] = heatmap.draw(square, maps[model.name][index], covers)
        return pictures
