import shutil
import zipfile
from pathlib import Path

import onnx
import pytest

from eyedge import Given, OctAnalyser, Screener
from eyedge.errors import PackError
from eyedge.pack import BUNDLED, Pack


def _set(path, value):
    """An edit that sets the field at a dotted path, or with `...` deletes it."""

    def edit(manifest, _):
        *parents, last = [int(key) if key.isdigit() else key for key in path.split(".")]
        for key in parents:
            manifest = manifest[key]
        if value is ...:
            del manifest[last]
        else:
            manifest[last] = value

    return edit


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("format", 4, "upgrade eyedge"),
        ("models.1.preprocess.mean", ..., "missing required field `mean`"),
        ("models.1.preprocess.crop_pct", 0.875, "unknown field `crop_pct`"),
        ("models.1.outputs.0.threshold", 1.0, "threshold"),  # could never be positive
        ("models.1.outputs.0.confident", 0.0, "below `threshold`"),
        ("models.1.outputs.0.confident", None, "set for findings"),
        ("models.1.outputs.1.name", "dr", "'dr' appears 2 times"),
        ("models.1.graphs.0.file", "../other.onnx", "graphs.0..file"),
        ("models.1.graphs.0.file", "other.onnx", "no hash"),
        ("models.1.graphs.0", ..., "needs an fp32 graph"),
        ("models.1.graphs.0.tolerance", 50, "constant output would pass"),
        ("models.0", ..., "one quality model"),
        ("models.1", ..., "at least one detector"),
        ("golden", [], "golden"),
        ("golden.0.logits.detector", [0.0], "needs 8 detector logits"),
    ],
)
def test_an_invalid_manifest_is_refused(edited_pack, path, value, cause):
    with pytest.raises(PackError, match=cause):
        Pack(edited_pack(_set(path, value)))


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
@pytest.mark.parametrize("name", ["format-1", "format-2", "format-3"])
def test_a_pack_of_a_released_format_gives_the_scores_that_it_gave_when_it_was_made(backend, name):
    pytest.importorskip(backend)
    folder = Path(__file__).with_name(name)
    with Screener(folder, backend, "fp32") as screener:
        blurred = screener.screen(folder / "golden-blurred.png")
        lesions = screener.examine(folder / "golden-lesions.png")
        assert lesions.heatmaps().keys() == {"spots"}
    assert (blurred.decision, blurred.quality.reasons) == (
        "retake",
        ["out_of_focus", "poor_quality"],
    )
    assert blurred.findings["spots"].probability == pytest.approx(0.136, abs=0.01)
    assert (lesions.result.decision, lesions.result.quality.sharpness) == ("refer", None)


def test_a_released_pack_keeps_its_refiner_and_its_phenotype():
    with Screener(folder := Path(__file__).with_name("format-3"), precision="fp32") as screener:
        result = screener.screen(folder / "golden-healthy.png")
    assert result.findings["spots"].probability == pytest.approx(0.944, abs=0.005)  # 0.970 alone
    assert result.phenotypes["tint"].probabilities["pale"] == pytest.approx(0.543, abs=0.02)


def test_a_released_oct_pack_reproduces_its_golden_masks_and_serves():
    given = Given(eye="right", pattern="circle", depth_um=3.87, across_um=28.6)
    with OctAnalyser(folder := Path(__file__).with_name("format-3-oct")) as analyser:
        result = analyser.analyse(folder / "golden-circle.png", given)[0].result
    assert (result.error, result.layers, result.pack) == (None, "network", "format-three-oct 1")


def test_one_changed_byte_is_noticed(edited_pack):
    folder = edited_pack()
    with (folder / "detector.weights").open("r+b") as weights:
        weights.seek(1_000_000)
        byte = weights.read(1)[0]
        weights.seek(1_000_000)
        weights.write(bytes([byte ^ 1]))
    with pytest.raises(PackError, match=r"detector\.weights is damaged"):
        Pack(folder)


@pytest.mark.parametrize("name", ["manifest.json", "quality.fp32.onnx"])
def test_a_missing_file_is_named(edited_pack, name):
    folder = edited_pack()
    (folder / name).unlink()
    with pytest.raises(PackError, match=f"{name}: No such file"):
        Pack(folder)


@pytest.mark.parametrize("root", ["", "default/", "../outside/"])
def test_a_zip_opens_like_its_folder_and_leaves_nothing_behind(tmp_path, root):
    with zipfile.ZipFile(tmp_path / "pack.zip", "w") as archive:
        for file in BUNDLED.iterdir():
            archive.writestr(root + file.name, file.read_bytes())
    pack = Pack(tmp_path / "pack.zip")
    assert pack.manifest == Pack().manifest
    unpacked = pack.folder
    del pack
    assert not unpacked.exists()
    assert not (unpacked.parent / "outside").exists()


@pytest.mark.parametrize("place", ["../outside", "/etc/hostname", "unlisted", "quality.weights"])
def test_a_graph_takes_its_weights_only_from_its_own_file(edited_pack, place):
    def edit(_, folder):
        model = onnx.load(path := folder / "detector.fp32.onnx", load_external_data=False)
        outside = [tensor for tensor in model.graph.initializer if tensor.external_data]
        next(e for e in outside[-1].external_data if e.key == "location").value = place
        path.write_bytes(model.SerializeToString())

    with pytest.raises(PackError, match=r"detector\.fp32\.onnx takes weights from somewhere"):
        Pack(edited_pack(edit))


def test_a_zip_that_unpacks_to_more_than_the_limit_is_refused_unopened(tmp_path):
    with zipfile.ZipFile(tmp_path / "pack.zip", "w") as archive:
        archive.writestr("manifest.json", "{}")
        archive.filelist[0].file_size = 17 * 2**30
    with pytest.raises(PackError, match="more than 16 GiB"):
        Pack(tmp_path / "pack.zip")


def test_a_file_that_is_no_zip_is_refused(tmp_path):
    shutil.copy(BUNDLED / "detector.fp32.onnx", tmp_path)
    with pytest.raises(PackError, match="neither a pack folder nor a readable zip"):
        Pack(tmp_path / "detector.fp32.onnx")


@pytest.mark.parametrize("target", ["cpu", "tensorrt"])
def test_a_model_without_int8_runs_at_the_next_wider_precision(target):
    files = [network.path.name for network in Pack().networks(target, "int8")]
    assert files == ["quality.fp16.onnx", f"detector.int8-{target}.onnx"]


def test_a_precision_that_no_detector_has_is_refused(edited_pack):
    pack = Pack(edited_pack(_set("models.1.graphs.1", ...)))
    with pytest.raises(PackError, match="no fp16 detector"):
        pack.networks("cpu", "fp16")
