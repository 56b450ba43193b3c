"""The Python interface to screening."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from eyedge.errors import BackendError, ImageError
from eyedge.imaging import Source, View, load_view
from eyedge.pack import Pack, Precision
from eyedge.runtime import open_runner
from eyedge.screening.decision import judge, unseen
from eyedge.screening.result import Result

_MOST_DECODERS = 4


class Screener:
    """Screens fundus photographs. Threads may share one.

    Args:
        pack: a pack folder or its zip. The default is the bundled pack.
        backend: "tensorrt", "openvino" or "onnxruntime", or "auto" for the fastest that works.
        precision: "fp32", "fp16" or "int8". The default is the narrowest that the pack has.

    Raises:
        EyedgeError: the pack is invalid, or no permitted back end reproduces its golden outputs.
    """

    def __init__(
        self,
        pack: str | os.PathLike[str] | None = None,
        backend: str = "auto",
        precision: Precision | None = None,
    ) -> None:
        self.pack = Pack(pack)
        self._runner, self.precision = open_runner(self.pack, backend, precision)
        self.backend = self._runner.name
        self._side, self._rules = self.pack.manifest.side, self.pack.manifest.rules

    def screen(self, source: Source) -> Result:
        """Screen a file or an RGB uint8 array. An input that fails gets an `error` result."""
        return self._result(source, lambda: load_view(source, self._side))

    def screen_many(self, sources: Iterable[Source]) -> Iterator[Result]:
        """Yield each source's result in order, decoding the next few files meanwhile."""
        decoders = min(_MOST_DECODERS, os.cpu_count() or 1)
        waiting: deque[tuple[Source, Future[View | None]]] = deque()

        def finish(keep: int) -> Iterator[Result]:
            while len(waiting) > keep:
                source, view = waiting.popleft()
                yield self._result(source, view.result)

        with ThreadPoolExecutor(decoders, thread_name_prefix="eyedge-decode") as pool:
            for source in sources:
                waiting.append((source, pool.submit(load_view, source, self._side)))
                # A camera may refill an array as soon as the next source is asked for.
                yield from finish(keep=0 if isinstance(source, np.ndarray) else decoders)
            yield from finish(keep=0)

    def close(self) -> None:
        """Free the back end. `with Screener() as screener` does it for you."""
        self._runner.close()

    def __enter__(self) -> "Screener":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _result(self, source: Source, load: Callable[[], View | None]) -> Result:
        manifest, error = self.pack.manifest, None
        try:
            if (view := load()) is None:
                verdict = unseen("retake", "no_fundus")
            else:
                verdict = judge(self._rules, self._runner.run(view.pixels), view.diameter)
        except (ImageError, BackendError) as failure:
            verdict, error = unseen("error", "error"), str(failure)
        return Result(
            file=None if isinstance(source, np.ndarray) else os.fspath(source),
            decision=verdict.decision,
            error=error,
            quality=verdict.quality,
            findings=verdict.findings,
            not_screened=list(manifest.not_screened),
            pack=self.pack.label,
            backend=self.backend,
            precision=self.precision,
        )
