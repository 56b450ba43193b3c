"""Put finished models through the gate: each graph alone, then together as a device has them."""

import logging
from collections.abc import Iterator, Mapping, Sequence

import msgspec
import numpy as np

from eyedge.calibration.comparison import Comparison
from eyedge.calibration.journal import Journal, Table
from eyedge.calibration.parity import Gate
from eyedge.calibration.photographs import Photographs
from eyedge.calibration.scoring import runtime_for, score
from eyedge.pack import PRECISIONS, Model, Pack, Precision, Target
from eyedge.pack.model import TARGETS, Graph

_log = logging.getLogger(__name__)


def graph_logits(
    pack: Pack, model: Model, graph: Graph, photographs: Photographs, journal: Journal
) -> Table:
    """Run one of a pack's graphs on this workstation."""
    runtime, files = runtime_for(graph.precision, graph.targets), pack.manifest.files
    key = (files[graph.file], files[model.weights], runtime.name)
    infer = runtime.lazily(pack.folder / graph.file)
    return score(journal, graph.file, key, infer, model.preprocess, photographs.seen_as(model.view))


def recheck(
    pack: Pack, model: Model, gate: Gate, journal: Journal
) -> tuple[Model, dict[str, Table], list[Comparison]]:
    """Gate a packed model's narrower graphs against its FP32 one, and leave out those that fail.

    Also returns each graph's logits by file name.
    """
    logits, comparisons = {}, []
    for graph in model.graphs:
        logits[graph.file] = graph_logits(pack, model, graph, gate.photographs, journal)
        if graph.precision != "fp32":
            runtime = runtime_for(graph.precision, graph.targets).name
            result = gate.compare(
                graph.file, graph.precision, runtime, {model.name: logits[graph.file]}
            )
            _log.info("  %s", result.verdict())
            comparisons.append(result)
            if result.passed:
                fresh = msgspec.structs.replace(graph, parity=result.summary())
                graphs = tuple(fresh if old is graph else old for old in model.graphs)
                model = msgspec.structs.replace(model, graphs=graphs)
            else:
                model = _without(model, graph.file, result.reason())
    return model, logits, comparisons


def settle(
    models: Sequence[Model], logits: Mapping[str, Table], gate: Gate
) -> tuple[list[Model], list[Comparison]]:
    """While the models' errors add up to a failure, leave out the graph that errs most."""
    by_name, comparisons = {model.name: model for model in models}, []
    for precision, target in _ways_to_run(models):
        while True:
            graphs = {name: model.graph(target, precision) for name, model in by_name.items()}
            narrow = [name for name, graph in graphs.items() if graph.precision != "fp32"]
            if not narrow:
                break
            got = {name: logits[graph.file] for name, graph in graphs.items()}
            subject = f"the whole pack in {precision}" + f" for {target}" * (precision == "int8")
            result = gate.compare(subject, precision, "the runtimes above", got, detail=False)
            result.notes = [", ".join(graph.file for graph in graphs.values())]
            comparisons.append(result)
            if result.passed:
                break
            worst = max(narrow, key=lambda name: np.abs(got[name] - gate.reference[name]).mean())
            reason = f"together with the other models, {result.reason()}"
            by_name[worst] = _without(by_name[worst], graphs[worst].file, reason)
            _log.warning("%s is left out: %s", graphs[worst].file, reason)
    return list(by_name.values()), comparisons


def _ways_to_run(models: Sequence[Model]) -> Iterator[tuple[Precision, Target]]:
    seen = set()
    for precision in PRECISIONS:
        for target in TARGETS:
            files = tuple(model.graph(target, precision).file for model in models)
            if files not in seen:
                seen.add(files)
                yield precision, target


def _without(model: Model, file: str, reason: str) -> Model:
    graphs = tuple(graph for graph in model.graphs if graph.file != file)
    return msgspec.structs.replace(model, graphs=graphs, left_out={**model.left_out, file: reason})
