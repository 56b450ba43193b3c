from pathlib import Path

from eyedge import Screener
from eyedge.evaluation.artefacts import blur
from eyedge.export.recipe_file import read_recipe
from eyedge.pack import Pack
from eyedge.train.quality import QualityRecipe

PREPROCESS = "{ side = 64, filter = 'bilinear', mean = [0.5, 0.5, 0.5], std = [0.3, 0.3, 0.3] }"
TRAIN = f"""
architecture = "test_resnet"
pretrained = false
steps = 80
batch = 16
rate = 5e-3
seed = 0
preprocess = {PREPROCESS}
graded = {{ labels = "labels.csv" }}
validation = {{ labels = "labels.csv" }}
sharp = {{ labels = "labels.csv", hazy = ["dark"] }}
"""
MODEL = f"""
[[models]]
source = "timm"
architecture = "test_resnet"
checkpoint = "gate.safetensors"
activation = "sigmoid"
precisions = ["fp32"]
preprocess = {PREPROCESS}
licence = "CC0"
origin = "Made by the tests."
"""
EXPORT = f"""
name = "trial"
version = "1"
min_fundus_px = 64
not_screened = ["everything"]
calibration = {{ images = "labels.csv" }}
quality = {{ labels = "labels.csv", rejects_caught = 0.99 }}
{MODEL}
name = "gate"
role = "quality"
classes = ["gradable", "retina"]
{MODEL}
name = "placeholder"
role = "detector"
classes = ["a", "b"]
findings = {{ a = ["a"] }}
thresholds = {{ a = 0.5 }}
"""


def test_a_trained_gate_exports_and_refuses_what_it_learnt_to(cli, save, healthy, tmp_path):
    eye = healthy[::5, ::5]
    rows = ["file,quality,dark"]
    for index in range(96):
        dark = index % 2
        save(
            blur(eye, 8 + index / 6) // 5 if dark else eye[index // 8 :, index % 8 :],
            f"{index}.png",
        )
        rows.append(f"{index}.png,{'reject' if dark else 'good'},{dark}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    (tmp_path / "train.toml").write_text(TRAIN)
    (tmp_path / "export.toml").write_text(EXPORT)

    status, out, err = cli("train", tmp_path / "train.toml", "--out", tmp_path / "gate.safetensors")
    assert status == 0, err
    assert "reject against the rest: 1.000" in out
    status, _, err = cli("export", tmp_path / "export.toml", "--out", tmp_path / "pack")
    assert status == 0, err
    with Screener(tmp_path / "pack") as screener:
        assert screener.screen(eye).quality.gradable
        assert not screener.screen(blur(eye, 15.1) // 5).quality.gradable


def test_the_bundled_gate_is_trained_on_the_input_that_it_is_given():
    recipe = read_recipe(Path(__file__).parents[2] / "recipes/quality.toml", QualityRecipe, None)
    assert recipe.preprocess == Pack().manifest.gate.preprocess
