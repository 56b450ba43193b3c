"""The Python interface to screening."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from eyedge.errors import BackendError, ImageError, PackError
from eyedge.imaging import Source, View, load_view
from eyedge.imaging.disc import crop_disc
from eyedge.imaging.photograph import load_whole
from eyedge.pack import Pack, Precision
from eyedge.runtime import Inference, Logits, bulk_lanes, open_runner
from eyedge.screening.decision import Verdict, applies, decide, grade, phenotypes, unseen
from eyedge.screening.examination import Examination
from eyedge.screening.result import Quality, Result


class Screener:
    """Screens fundus photographs. Threads may share one.

    Args:
        pack: a pack folder or its zip. The default is the bundled pack.
        backend: "tensorrt", "openvino" or "onnxruntime", or "auto" for the fastest that works.
        precision: "fp32", "fp16" or "int8". The default is the narrowest that the pack has.
        disc_crops: whether each input is a crop of the optic disc, for the pack's disc models.
        bulk: give each image a core of its own. `screen_many` then gets through more files in a
            second, with the same results, and `screen` is slower.

    Raises:
        EyedgeError: the pack is invalid, or no permitted back end reproduces its golden outputs.
    """

    def __init__(
        self,
        pack: str | os.PathLike[str] | None = None,
        backend: str = "auto",
        precision: Precision | None = None,
        disc_crops: bool = False,
        bulk: bool = False,
    ) -> None:
        self.pack = Pack(pack)
        models = self.pack.manifest.models
        self._whole = [model.name for model in models if model.view == "fundus"]
        self._of_disc = [model for model in models if model.view == "disc"]
        if disc_crops and all(model.refines for model in self._of_disc):
            raise PackError(f"{self.pack.source}: has no detector or phenotype for a disc alone")
        self._disc_crops, self._load = disc_crops, load_whole if disc_crops else load_view
        self._bulk, lanes = bulk, bulk_lanes() if bulk else 1
        self.runner, self.precision = open_runner(self.pack, backend, precision, lanes)
        self.backend = self.runner.name
        self._side, self._rules = self.pack.manifest.side, self.pack.manifest.rules
        # Halving blurs a little, which stops mattering well above the gate's own size.
        self._gate_side = self.pack.manifest.gate.preprocess.side * 7 // 4

    def screen(self, source: Source) -> Result:
        """Screen a file or an RGB uint8 array. An input that fails gets an `error` result."""
        return self.examine(source).result

    def screen_many(self, sources: Iterable[Source]) -> Iterator[Result]:
        """Yield each source's result in order, working on the next few files meanwhile."""
        return (examination.result for examination in self.examine_many(sources))

    def examine(self, source: Source) -> Examination:
        """As `screen`, keeping what heat maps are drawn from."""
        inference = Inference({}, {})
        try:
            if (view := self._load(source, self._side)) is None:
                verdict = unseen("retake", "no_fundus")
            elif self._disc_crops:
                alone = [model.name for model in self._of_disc if not model.refines]
                inference = self.runner.infer(view.pixels, alone)
                verdict = decide(self._rules, [inference.logits], Quality(0, False, ["disc_only"]))
            else:
                inference = self.runner.infer(view.pixels, self._whole)
                verdict = self._judge(view, inference)
        except (ImageError, BackendError) as error:
            return self.failure(source, error)
        result = self._result(verdict, _file(source), [inference.logits])
        return Examination(result, view, inference, self.runner)

    def examine_many(self, sources: Iterable[Source]) -> Iterator[Examination]:
        """As `screen_many`, keeping what heat maps are drawn from."""
        lanes = bulk_lanes()
        waiting: deque[Future[Examination]] = deque()

        def finish(keep: int) -> Iterator[Examination]:
            while len(waiting) > keep:
                yield waiting.popleft().result()

        with ThreadPoolExecutor(lanes, thread_name_prefix="eyedge-lane") as pool:
            for source in sources:
                # A camera may refill an array as soon as the next source is asked for.
                own = source.copy() if self._bulk and isinstance(source, np.ndarray) else source
                waiting.append(pool.submit(self.examine, own))
                live = isinstance(source, np.ndarray) and not self._bulk
                yield from finish(keep=0 if live else lanes)
            yield from finish(keep=0)

    def gate(self, source: Source) -> tuple[Quality, View | None]:
        """Find the fundus and grade it, without the detectors. This is quick enough for video.

        Raises:
            EyedgeError: the source cannot be read, or the back end failed.
        """
        if (view := load_view(source, self._side)) is None:
            return unseen("retake", "no_fundus").quality, None
        view = view.reduced(self._gate_side)
        logits = self.runner.infer(view.pixels, [self.pack.manifest.gate.name]).logits
        return grade(self._rules, logits, view.diameter, view), view

    def fuse(self, frames: Sequence[Examination]) -> Result:
        """One result for several frames of the same eye. It is as gradable as the worst."""
        if failed := next((frame.result for frame in frames if frame.result.error), None):
            return failed
        qualities = (frame.result.quality for frame in frames)
        worst = min(qualities, key=lambda q: (q.shows_retina, q.gradable, q.score))
        logits = [frame.inference.logits for frame in frames]
        return self._result(decide(self._rules, logits, worst), frames[0].result.file, logits)

    def failure(self, source: Source, error: Exception) -> Examination:
        """The outcome for a source that could not be screened."""
        result = self._result(unseen("error", "error"), _file(source), error=str(error))
        return Examination(result, None, Inference({}, {}), self.runner)

    def close(self) -> None:
        """Free the back end. `with Screener() as screener` does it for you."""
        self.runner.close()

    def __enter__(self) -> "Screener":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _judge(self, view: View, inference: Inference) -> Verdict:
        """Decide, after adding to `inference` what those disc models say that are called for."""
        rules, logits = self._rules, inference.logits

        def look_closer(names: list[str]) -> None:
            if names and view.disc:
                closer = self.runner.infer(crop_disc(view.pixels, view.disc), names)
                logits.update(closer.logits)
                inference.evidence.update(closer.evidence)

        quality = grade(rules, logits, view.diameter, view)
        if quality.shows_retina:
            detectors = [model.name for model in self._of_disc if model.role == "detector"]
            look_closer(detectors + [r for r in rules.refiners if rules.in_doubt(r, logits)])
        verdict = decide(rules, [logits], quality)
        look_closer([model.name for model in self._of_disc if applies(model, verdict)])
        return verdict

    def _result(
        self,
        verdict: Verdict,
        file: str | None,
        frames: Sequence[Logits] = (),
        error: str | None = None,
    ) -> Result:
        return Result(
            file=file,
            decision=verdict.decision,
            error=error,
            quality=verdict.quality,
            findings=verdict.findings,
            not_screened=list(self.pack.manifest.not_screened),
            pack=self.pack.label,
            backend=self.backend,
            precision=self.precision,
            phenotypes=phenotypes(self._of_disc, frames, verdict),
        )


def _file(source: Source) -> str | None:
    return None if isinstance(source, np.ndarray) else os.fspath(source)
