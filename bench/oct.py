"""Time an OCT examination: python -m bench.oct FOLDER OPTION..., with `eyedge oct`'s options.

The peers only segment, with the same network, and measure nothing.
"""

import argparse
import dataclasses
import statistics
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np

from eyedge import Given, OctAnalyser
from eyedge.cli import oct as command
from eyedge.oct.readers.folder import pictures_in
from eyedge.runtime.onnxruntime import open_session
from eyedge.runtime.openvino import compile_graph

LAPS = 7


def peer(files, feed, infer):
    def run():
        for file in files:
            scan = cv2.imread(str(file), cv2.IMREAD_GRAYSCALE)
            tensor = cv2.dnn.blobFromImage(scan, 1 / 255, (feed.width, feed.height))
            planes = np.ascontiguousarray(infer(tensor)[0].transpose(1, 2, 0))
            cv2.resize(planes, scan.shape[::-1]).argmax(axis=2)

    return run


def main(words):
    command.configure(parser := argparse.ArgumentParser())
    arguments = parser.parse_args(words)
    given = Given(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Given)})
    analyser, folder = OctAnalyser(arguments.pack), Path(arguments.paths[0])
    pack, files = analyser.pack, pictures_in(folder)
    session = open_session(pack.segmenter("cpu", "fp32").path)
    compiled = compile_graph(pack.segmenter("cpu", "int8").path)
    feed, line = pack.manifest.segmenter.feed, [sys.executable, "-m", "eyedge", "oct", *words]
    pipelines = {
        "eyedge, in Python": lambda: analyser.analyse(folder, given),
        "eyedge oct, from launch": lambda: subprocess.run(line, check=True, capture_output=True),
        "OpenVINO INT8": peer(files, feed, lambda tensor: compiled(tensor)[0]),
        "ONNX Runtime FP32": peer(files, feed, lambda t: session.run(None, {"image": t})[0]),
    }
    seconds = {name: [] for name in pipelines}
    for _ in range(LAPS + 1):
        for name, run in pipelines.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    own = statistics.median(seconds["eyedge, in Python"][1:])
    for name, laps in seconds.items():
        print(
            f"{name:26}{statistics.median(laps[1:]):6.2f} s{statistics.median(laps[1:]) / own:6.2f}"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
