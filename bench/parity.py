"""Export each detector, then compare its graphs and the peers' with FP32 on the test split.

python -m bench.parity LABELS.csv MODELS FOLDER [NAME ...]

Packs and results that are already in FOLDER are kept, so a stopped run goes on where it was.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx_ir as ir

from bench import default_quantisers
from bench.detectors import DETECTORS, FINDINGS, write_recipe
from eyedge.calibration import selection
from eyedge.calibration.fp16 import round_every_result
from eyedge.calibration.parity import Gate
from eyedge.calibration.photographs import Photographs, progress
from eyedge.calibration.scoring import OPENVINO, SIMULATION
from eyedge.calibration.store import Store
from eyedge.evaluation.labels import LabelledSet
from eyedge.export import sources
from eyedge.export.recipe import Recipe
from eyedge.export.recipe_file import read_recipe
from eyedge.pack import Pack
from eyedge.runtime.tensorrt.engines import engine_plan

COLUMNS = ["fp16", "int8-cpu", "int8-tensorrt", "onnxruntime", "nncf"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("labels", "models", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("names", nargs="*", default=list(DETECTORS))
    parser.add_argument("--export-only", action="store_true", help="leave the test split unseen")
    arguments = parser.parse_intermixed_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        pack = arguments.folder / name
        if not pack.exists():
            write_recipe(name, arguments.labels, arguments.models, pack.with_suffix(".toml"))
            pack.with_suffix(".export.json").write_text(json.dumps(export(pack)))
        if not (arguments.export_only or pack.with_suffix(".test.json").exists()):
            with tempfile.TemporaryDirectory() as scratch:
                results = compare(pack, arguments.labels, Path(scratch))
            pack.with_suffix(".test.json").write_text(json.dumps(results))
    if not arguments.export_only:
        print_tables([arguments.folder / name for name in arguments.names])


def export(pack):
    """Time `eyedge export`, then put each of its graphs through TensorRT's parser and builder."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "eyedge", "export", pack.with_suffix(".toml"), "--out", pack]
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{pack.name} did not export")
    made = Pack(pack)
    networks = [made.networks("tensorrt", each)[-1] for each in made.precisions("tensorrt")]
    engines = {network.path.name: len(engine_plan(network, "none")) for network in networks}
    return {"seconds": seconds, "peak_gb": usage.ru_maxrss / 2**20, "engine_bytes": engines}


def compare(folder, labels, scratch):
    """Each variant against FP32, by the gate's own measures.

    The peers get the network as PyTorch exports it, and the same calibration images.
    """
    pack = Pack(folder)
    manifest, model = pack.manifest, pack.manifest.detectors[0]
    test = Photographs.read(LabelledSet.read(labels, "test"), manifest.side)
    record = Path(f"{folder}-report", selection.RECORD)
    drawn = selection.rebuild(record, LabelledSet.read(labels, "train"), [], manifest.side, ())
    calibration = _inputs(model, drawn.photographs)

    recipe = sources.complete(read_recipe(folder.with_suffix(".toml"), Recipe, None).models[0])
    store = Store(scratch / "weights")
    ir.save(sources.open_source(recipe, store).graph(), plain := scratch / "plain.onnx")

    def ours(label):
        graph = folder / f"{model.name}.{label}.onnx"
        if label == "fp16":
            graph = store.save(round_every_result(ir.load(graph)), "rounded.onnx").path
        return (OPENVINO if label == "int8-cpu" else SIMULATION).load(graph)

    shipped = {graph.file.split(".")[1]: graph for graph in model.graphs}
    makers = {label: functools.partial(ours, label) for label in COLUMNS if label in shipped} | {
        "onnxruntime": lambda: default_quantisers.onnxruntime(plain, calibration),
        "nncf": lambda: default_quantisers.openvino_nncf(plain, calibration),
    }
    inputs, quality = _inputs(model, test), manifest.gate
    graded = OPENVINO.load(folder / quality.graph("cpu", "fp32").file)
    wanted, milliseconds = _run(OPENVINO.load(plain), inputs)
    reference = {model.name: wanted, quality.name: _run(graded, _inputs(quality, test))[0]}
    gate, results = Gate(manifest.rules, test, reference), {"fp32": {"ms": milliseconds}}
    for label, make in makers.items():
        got, milliseconds = _run(make(), inputs)
        comparison = gate.compare(
            label, "fp16" if label == "fp16" else "int8", "", {model.name: got}
        )
        results[label] = {"ms": milliseconds, "failures": comparison.failures}
        if comparison.rows:
            worst = comparison.summary()
            results[label] |= {"auc_loss": worst.auc_loss, "unchanged": worst.decisions_unchanged}
        if label in shipped:
            narrow = model.layers - len(shipped[label].wider_layers)
            results[label]["layers"] = f"{narrow} of {model.layers}"
        print(folder.name, label, results[label], file=sys.stderr)
    return results


def print_tables(packs):
    results = {pack: json.loads(pack.with_suffix(".test.json").read_text()) for pack in packs}
    print("| Model |", " | ".join(COLUMNS), "|")
    for pack, result in results.items():
        cells = (_cell(result.get(label)) for label in COLUMNS)
        print(f"| {pack.name} |", " | ".join(cells), "|")
    print("\n| Model | INT8 layers: CPU | TensorRT | ms: FP32 | INT8 | NNCF | Export s | GB |")
    for pack, result in results.items():
        cost = json.loads(pack.with_suffix(".export.json").read_text())
        cells = [result.get(label, {}).get("layers", "none") for label in COLUMNS[1:3]]
        timed = (result.get(label, {"ms": np.nan}) for label in ("fp32", "int8-cpu", "nncf"))
        cells += [f"{each['ms']:.1f}" for each in timed]
        cells += [f"{cost['seconds']:.0f}", f"{cost['peak_gb']:.1f}"]
        print(f"| {pack.name} |", " | ".join(cells), "|")


def _cell(result):
    if result is None:
        return "left out"
    if "auc_loss" not in result:
        return result["failures"][0]
    return f"{result['auc_loss']:.4f}, {result['unchanged']:.1%}"


def _inputs(model, photographs):
    return [model.preprocess(photographs.crop(row)) for row in range(len(photographs))]


def _run(infer, inputs):
    """The logits, and the median milliseconds for each image."""
    logits, seconds = [], []
    for tensor in progress(inputs, "Scoring"):
        start = time.perf_counter()
        logits.append(np.array(infer(tensor)[0, : len(FINDINGS)]))
        seconds.append(time.perf_counter() - start)
    return np.array(logits), 1000 * statistics.median(seconds)


if __name__ == "__main__":
    main()
