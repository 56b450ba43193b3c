import gc
import json
import os
import shutil
import signal

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

import eyedge
from eyedge.cli import main
from eyedge.evaluation.artefacts import blur
from eyedge.export.golden import paint_lesions
from eyedge.imaging import SAMPLE
from eyedge.pack import BUNDLED
from eyedge.pack.folder import file_digest

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ.setdefault("NUMBA_DISABLE_JIT", "1")  # UMAP takes over a minute to compile
# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, without a GPU")
    parser.addoption("--require-tools", action="store_true", help="fail, not skip, without one")
    parser.addoption("--kills", type=int, default=8, help="how often to kill the clinic")
    parser.addoption(
        "--gate",
        nargs=2,
        action="append",
        metavar=("PACK", "IMAGES"),
        help="to gate as TensorRT engines",
    )


def pytest_configure(config):
    """Give each of xdist's workers cores of its own, or their runtimes' threads would fight."""
    worker = getattr(config, "workerinput", None)
    if worker and hasattr(os, "sched_setaffinity"):
        cores, count = sorted(os.sched_getaffinity(0)), worker["workercount"]
        own = cores[int(worker["workerid"].removeprefix("gw")) % len(cores) :: count]
        os.sched_setaffinity(0, own)
        os.environ["OMP_NUM_THREADS"] = str(len(own))


def pytest_collection_finish():
    """Spare the garbage collector the millions of objects that the imports have made."""
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EYEDGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("EYEDGE_STATE", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def tool(request):
    """Find a program from Debian, or say that its tests are skipped."""

    def tool(name):
        if not (path := shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")):
            stop = pytest.fail if request.config.getoption("--require-tools") else pytest.skip
            stop(f"needs {name}: run `make tools`")
        return path

    return tool


@pytest.fixture(scope="session")
def healthy():
    """The sample photograph at 700 px."""
    return np.asarray(Image.open(SAMPLE).resize((700, 700)))


@pytest.fixture(scope="session")
def diseased():
    """The same eye with lesions painted on."""
    return np.asarray(Image.open(BUNDLED / "golden-lesions.png"))


@pytest.fixture(scope="session")
def study(tmp_path_factory, healthy):
    return make_study(tmp_path_factory.mktemp("study"), healthy)


@pytest.fixture
def short_study(study):
    """Just enough of the study for the parity gate, since the bundled networks take their time."""
    (short := study.with_name("short.csv")).write_text("\n".join(study.read_text().split()[:53]))
    return short


def make_study(folder, healthy, opacity=0.4):
    """A label file of 96 photographs, two to a patient. Half have lesions, and a quarter haze."""
    (folder / "images").mkdir()
    rng, rows = np.random.default_rng(0), ["file,patient,camera,dr,haze"]
    smaller = Image.fromarray(healthy).resize((448, 448))
    for index in range(96):
        lesions, haze = index % 2, index // 2 % 4 == 3
        eye = np.asarray(smaller.rotate(rng.uniform(-5, 5), Image.Resampling.BICUBIC))
        if lesions:
            eye = ((1 - opacity) * eye + opacity * paint_lesions(eye)).astype(np.uint8)
        eye = blur(eye, 1.2 if haze else 0.1)
        eye = (eye * rng.uniform(0.9, 1) * (0.7 if haze else 1)).astype(np.uint8)
        Image.fromarray(eye).save(folder / f"images/{index}.png", compress_level=1)
        camera = "common" if index % 6 else "rare"
        rows.append(f"images/{index}.png,p{index // 2},{camera},{lesions},{haze:d}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder / "labels.csv"


@pytest.fixture(scope="session")
def screener():
    with eyedge.Screener() as opened:
        yield opened


@pytest.fixture
def save(tmp_path):
    def save(pixels, name, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path, **options)
        return path

    return save


@pytest.fixture
def edited_pack(tmp_path):
    """Copy the bundled pack, call `edit(manifest, folder)`, and make the hashes right again."""

    def edited_pack(edit=lambda manifest, folder: None):
        folder = shutil.copytree(BUNDLED, tmp_path / "pack")
        manifest = json.loads((folder / "manifest.json").read_text())
        edit(manifest, folder)
        for name in manifest["files"].keys() & {path.name for path in folder.iterdir()}:
            manifest["files"][name] = file_digest(folder / name)
        (folder / "manifest.json").write_text(json.dumps(manifest))
        return folder

    return edited_pack


@pytest.fixture
def cli(capsys):
    """Run `eyedge` in this process. Gives the exit status, stdout and stderr."""

    def cli(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return cli
