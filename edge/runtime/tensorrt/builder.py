"""Build one engine. Runs as a child process: `python -m <this module> GRAPH PLAN TIMINGS`."""

import sys
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

from eyedge.errors import BackendError
from eyedge.runtime import cache
from eyedge.runtime.tensorrt.library import LOGGER, trt

WORKSPACE_BYTES = 2**30  # a 4 GB Jetson shares its memory with the CPU
OPTIONS = ("strongly typed", "no TF32", "detailed layers", WORKSPACE_BYTES)


class _Progress(trt.IProgressMonitor):  # type: ignore[misc]
    """Shows the builder's nested phases as bars on a terminal."""

    def __init__(self) -> None:
        super().__init__()
        self._bars: dict[str, tqdm[NoReturn]] = {}

    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        self._bars[phase_name] = tqdm(desc=phase_name, total=num_steps, leave=False, disable=None)

    def step_complete(self, phase_name: str, step: int) -> bool:
        self._bars[phase_name].update()
        return True

    def phase_finish(self, phase_name: str) -> None:
        self._bars.pop(phase_name).close()


def build_plan(graph: Path, timings: Path) -> bytes:
    """Build an engine at the precisions written in the graph, adding to the timing cache."""
    builder = trt.Builder(LOGGER)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, LOGGER)
    if not parser.parse_from_file(str(graph)):
        causes = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise BackendError(f"TensorRT cannot parse {graph.name}: {causes}")

    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    config.clear_flag(trt.BuilderFlag.TF32)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # for the engine inspector
    progress = _Progress()  # named, so that it outlives the build
    config.progress_monitor = progress
    timing_cache = config.create_timing_cache(cache.read(timings) or b"")
    config.set_timing_cache(timing_cache, ignore_mismatch=False)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise BackendError(f"TensorRT cannot build {graph.name}")
    cache.write(timings, bytes(timing_cache.serialize()))
    return bytes(plan)


if __name__ == "__main__":
    graph_file, plan_file, timings_file = map(Path, sys.argv[1:])
    try:
        plan_file.write_bytes(build_plan(graph_file, timings_file))
    except BackendError as failure:
        sys.exit(str(failure))
