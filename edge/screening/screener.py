"""The Python interface to screening."""

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from eyedge.errors import BackendError, ImageError, PackError
from eyedge.imaging import Source, View, load_view
from eyedge.imaging.disc import crop_disc
from eyedge.imaging.photograph import load_whole, open_image
from eyedge.imaging.stated import stated_by
from eyedge.pack import Pack, Precision
from eyedge.runtime import Inference, Logits, Runner, bulk_lanes
from eyedge.runtime.serving import Serving
from eyedge.screening.decision import Verdict, applies, decide, grade, phenotypes, unseen
from eyedge.screening.examination import Examination
from eyedge.screening.result import Quality, Result


class Screener:
    """Screens fundus photographs. Threads may share one.

    Args:
        pack: a pack folder or its zip. The default is the bundled pack.
        backend: "tensorrt", "openvino" or "onnxruntime", or "auto" for the fastest that works.
        precision: "fp32", "fp16" or "int8". The default is the narrowest that the pack has,
            but on a GPU "fp16" unless "int8" is faster there.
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
        self._serving = Serving(self.pack, backend, precision, lanes)
        self._side, self._rules = self.pack.manifest.side, self.pack.manifest.rules
        # Halving blurs a little, which stops mattering well above the gate's own size.
        self._gate_side = self.pack.manifest.gate.preprocess.side * 7 // 4

    @property
    def runner(self) -> Runner:
        """What is serving now. After a fault it is another."""
        return self._serving.runner

    @property
    def backend(self) -> str:
        return self.runner.name

    @property
    def precision(self) -> Precision:
        return self._serving.precision

    def screen(self, source: Source) -> Result:
        """Screen a file or an RGB uint8 array. An input that fails gets an `error` result."""
        return self.examine(source).result

    def screen_many(self, sources: Iterable[Source]) -> Iterator[Result]:
        """Yield each source's result in order, working on the next few files meanwhile."""
        return (examination.result for examination in self.examine_many(sources))

    def examine(self, source: Source) -> Examination:
        """As `screen`, keeping what heat maps are drawn from."""
        verdict, inference = unseen("retake", "no_fundus"), Inference({}, {})
        try:
            opened = source if isinstance(source, np.ndarray) else open_image(source)
            if view := self._load(opened, self._side):
                verdict, inference = self._serving.call(partial(self._judge, view))
        except (ImageError, BackendError) as error:
            return self.failure(source, error)
        result = self._result(verdict, _file(source), [inference.logits])
        return Examination(_as_stated(opened, result), view, inference, self.runner)

    def examine_many(self, sources: Iterable[Source]) -> Generator[Examination, None, None]:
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
        small, gate = view.reduced(self._gate_side), [self.pack.manifest.gate.name]
        logits = self._serving.call(lambda runner: runner.infer(small.pixels, gate)).logits
        return grade(self._rules, logits, small.diameter, small), small

    def fuse(self, frames: Sequence[Examination]) -> Result:
        """One result for several frames of the same eye. It is as gradable as the worst."""
        if failed := next((frame.result for frame in frames if frame.result.error), None):
            return failed
        qualities = (frame.result.quality for frame in frames)
        worst = min(qualities, key=lambda q: (q.shows_retina, q.gradable, q.score))
        logits = [frame.inference.logits for frame in frames]
        first = frames[0].result
        fused = self._result(decide(self._rules, logits, worst), first.file, logits)
        return replace(fused, eye=first.eye, patient_id=first.patient_id)

    def failure(self, source: Source, error: Exception) -> Examination:
        """The outcome for a source that could not be screened."""
        result = self._result(unseen("error", "error"), _file(source), error=str(error))
        return Examination(_as_stated(source, result), None, Inference({}, {}), self.runner)

    def close(self) -> None:
        """Free the back end. `with Screener() as screener` does it for you."""
        self._serving.close()

    def __enter__(self) -> "Screener":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _judge(self, view: View, runner: Runner) -> tuple[Verdict, Inference]:
        """Run the networks of the whole fundus, and those of the disc that are called for."""
        if self._disc_crops:
            alone = runner.infer(view.pixels, [m.name for m in self._of_disc if not m.refines])
            return decide(self._rules, [alone.logits], Quality(0, False, ["disc_only"])), alone
        inference = runner.infer(view.pixels, self._whole)
        rules, logits = self._rules, inference.logits

        def look_closer(names: list[str]) -> None:
            if names and view.disc:
                closer = runner.infer(crop_disc(view.pixels, view.disc), names)
                logits.update(closer.logits)
                inference.evidence.update(closer.evidence)

        quality = grade(rules, logits, view.diameter, view)
        if quality.shows_retina:
            detectors = [model.name for model in self._of_disc if model.role == "detector"]
            look_closer(detectors + [r for r in rules.refiners if rules.in_doubt(r, logits)])
        verdict = decide(rules, [logits], quality)
        look_closer([model.name for model in self._of_disc if applies(model, verdict)])
        return verdict, inference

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


def _as_stated(source: Source, result: Result) -> Result:
    """With the patient and eye that a file states."""
    if isinstance(source, np.ndarray):
        return result
    stated = stated_by(source)
    return replace(result, eye=stated.eye, patient_id=stated.patient_id)
