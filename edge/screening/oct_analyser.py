"""The Python interface to OCT."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from eyedge.errors import BackendError, ImageError
from eyedge.oct import layers as found_in
from eyedge.oct.feed import as_square
from eyedge.oct.legend import Label, Mask, classes_of
from eyedge.oct.masks import read_masks
from eyedge.oct.measure import Working, measure
from eyedge.oct.readers import read
from eyedge.oct.scan import BScan, Given, Scans
from eyedge.pack import Pack, Precision
from eyedge.runtime import Runner, bulk_lanes
from eyedge.runtime.serving import Serving
from eyedge.screening.decision import decide
from eyedge.screening.oct_result import LayerSource, OctAnalysis, OctResult
from eyedge.screening.result import Quality

_Path = str | os.PathLike[str]
_CLASSIFIED_MM = (3.0, 4.0)  # across: the circles that a classifier will have learnt from


class OctAnalyser:
    """Measures OCT examinations, and classifies their circle scans if its pack can.

    The arguments are as for `Screener`. The back end is opened only when a network is needed.
    """

    def __init__(
        self, pack: _Path | None = None, backend: str = "auto", precision: Precision | None = None
    ) -> None:
        self.pack = Pack(pack, "oct")
        self._wanted, self._opening = (backend, precision), threading.Lock()
        self._opened: Serving | None = None

    def analyse(
        self,
        path: _Path,
        given: Given | None = None,
        layers: Literal["auto", "device", "network"] = "auto",
        masks: _Path | None = None,
        legend: _Path | None = None,
    ) -> list[OctAnalysis]:
        """One for each examination in a file or a folder. One that fails has an `error`.

        Raises:
            EyedgeError: a network is needed, and no back end can run it.
        """
        file, analyses = os.fspath(path), []
        try:
            every = read(Path(path), given or Given())
            if masks and len(every) > 1:
                raise ImageError(f"{file}: has {len(every)} series, and the masks fit only one")
            own = masks and read_masks(Path(masks), Path(legend) if legend else None, every[0])
        except ImageError as error:
            return [OctAnalysis(OctResult(file=file, error=str(error), decision="error"))]
        for scans in every:
            has_own = any(map(found_in.has_own_layers, scans.bscans))
            source: LayerSource = "device" if has_own and layers != "network" else "network"
            source = "masks" if own else source
            if (source == "network" and layers != "device") or self.pack.manifest.detectors:
                self._open()
            try:
                if layers == "device" and source == "network":
                    raise ImageError("has no RNFL boundaries of the device's")
                labelled = (own[0], classes_of(own[1])) if own else ([], ())
                analyses.append(self._analyse(file, scans, source, *labelled))
            except (ImageError, BackendError) as error:
                failed = OctResult(file=file, error=f"{file}: {error}", decision="error")
                analyses.append(OctAnalysis(msgspec.structs.replace(failed, series=scans.series)))
        return analyses

    def close(self) -> None:
        """Free the back end. `with OctAnalyser() as analyser` does it for you."""
        if self._opened:
            self._opened.close()

    def __enter__(self) -> "OctAnalyser":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> Serving:
        with self._opening:
            self._opened = self._opened or Serving(self.pack, *self._wanted, bulk_lanes())
            return self._opened

    def _analyse(
        self,
        file: str,
        scans: Scans,
        source: LayerSource,
        masks: list[Mask],
        classes: tuple[Label, ...],
    ) -> OctAnalysis:
        if source == "network":
            masks, classes = self._open().call(partial(self._segment, scans))
        if source == "device":
            layers = list(map(found_in.from_boundaries, scans.bscans))
        else:
            pairs = zip(masks, scans.bscans, strict=True)
            layers = [found_in.from_mask(mask, classes, scan.depth) for mask, scan in pairs]
        working = measure(scans, layers)
        result = OctResult(
            **msgspec.structs.asdict(working.found),
            file=file,
            series=scans.series,
            eye=scans.eye,
            patient_id=scans.patient_id,
            scans=len(scans.bscans),
            layers=source,
        )
        if self.pack.manifest.detectors:
            self._classify(working, result)
        if source == "network" or result.findings:
            serving, result.pack = self._open(), self.pack.label
            result.backend, result.precision = serving.runner.name, serving.precision
        return OctAnalysis(result, working, tuple(masks), classes)

    def _segment(self, scans: Scans, runner: Runner) -> tuple[list[Mask], tuple[Label, ...]]:
        net = self.pack.manifest.segmenter
        assert net is not None

        def segment(scan: BScan) -> Mask:
            mask = net.feed.segment(runner.segment, scan.pixels, (scan.depth, scan.step))
            return found_in.without_strays(mask, net.classes)

        with ThreadPoolExecutor(bulk_lanes(), thread_name_prefix="eyedge-oct") as pool:
            return list(pool.map(segment, scans.bscans)), net.classes

    def _classify(self, working: Working, result: OctResult) -> None:
        """A circle whose RNFL could not be measured is ungradable, and so is never cleared."""
        manifest, circle = self.pack.manifest, working.scans.usual_circle
        if not circle or not _CLASSIFIED_MM[0] <= (circle.diameter or 0) <= _CLASSIFIED_MM[1]:
            result.unmeasured["findings"] = "needs a circle scan of {:g} to {:g} mm".format(
                *_CLASSIFIED_MM
            )
            return
        square = as_square(circle.from_temporal(working.scans.eye), manifest.side)
        logits = self._open().call(lambda runner: runner.run(square, "circle"))
        quality = Quality(1, True, []) if result.cprnfl_um else Quality(0, False, ["poor_quality"])
        result.decision, _, result.findings = decide(manifest.rules, [logits], quality)
        result.not_screened = list(manifest.not_screened)
