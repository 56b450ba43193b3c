"""A result, together with what it was made from."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

from eyedge.imaging import Pixels, View
from eyedge.imaging.disc import Disc, crop_disc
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
        pictures, occlusion = {}, dict[str, heatmap.Maps]()
        for model in (network.model for network in self._runner.networks):
            for index, output in enumerate(model.outputs):
                if model.role == "detector" and output.name in wanted & found.keys():
                    seen = self.disc_crop if model.view == "disc" else self.view.pixels
                    assert seen is not None
                    square = heatmap.square_of(seen)
                    if model.evidence and model.name in self.inference.evidence:
                        maps, covers = self.inference.evidence, model.evidence.covers
                    else:
                        if model.name not in occlusion:
                            run = functools.partial(self._runner.run, view=model.view)
                            occlusion |= heatmap.by_occlusion(square, run)
                        maps, covers = occlusion, 1.0
                    pictures[output.name] = heatmap.draw(square, maps[model.name][index], covers)
        return pictures

    @property
    def disc(self) -> Disc | None:
        """Where the optic disc is in the source, if a fundus shows one."""
        quality = self.result.quality
        if self.view is None or not quality.shows_retina or "disc_only" in quality.reasons:
            return None
        return self.view.disc and self.view.placed(self.view.disc)

    @property
    def disc_crop(self) -> Pixels | None:
        """The disc as a pack's disc models see it."""
        if self.view and "disc_only" in self.result.quality.reasons:
            return self.view.pixels
        found = self.view and self.disc and self.view.disc
        return crop_disc(self.view.pixels, found) if self.view and found else None
