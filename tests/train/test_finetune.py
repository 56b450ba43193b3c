import csv
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from eyedge.evaluation.labels import LabelledSet
from eyedge.export.golden import paint_lesions
from eyedge.export.recipe_file import read_recipe
from eyedge.imaging import Preprocess
from eyedge.pack import Pack
from eyedge.train import loop, supervised
from eyedge.train.augment import resaved
from eyedge.train.lean import Lean
from eyedge.train.recipe import FineTuning, InfoMaxRecipe, LowShotRecipe, Network
from eyedge.train.sweep_recipe import Sweep
from tests.train.conftest import TINY, draw_eye

NETWORK = TINY | {"name": "net", "findings": ["spots"], "epochs": 8, "batch": 16, "rate": 1e-2}
RECIPES = Path(__file__).parents[2] / "recipes"


@pytest.fixture
def train(cli, recipe, eyes, tmp_path):
    """Train `NETWORK` with some keys changed. Gives the status, stderr and the run's folder."""

    def train(*networks, labels=eyes, out="run", **tables):
        tables |= {"networks": [NETWORK | changes for changes in networks or [{}]]}
        # So few eyes are validated that even a perfect AUC has a wide interval.
        file = recipe(data={"labels": labels}, least_auc=0.5, **tables)
        status, _, err = cli("train", file, "--out", tmp_path / out)
        return status, err, tmp_path / out

    return train


def _scores(run, finding="spots"):
    with (run / "validation-scores.csv").open() as file:
        return {int(Path(r["file"]).stem): float(r[finding]) for r in csv.DictReader(file)}


def _gap(run):
    """How much higher the eyes with spots score than those without."""
    scores = _scores(run)
    spotted, clear = ([p for n, p in scores.items() if n % 2 == label] for label in (1, 0))
    return np.mean(spotted) - np.mean(clear)


def test_labels_become_a_pack_without_the_finding_that_was_not_learnt(train, cli, tmp_path):
    changes = {"findings": ["chance", "spots"], "epochs": 12}
    status, err, run = train(
        changes, pack={"name": "clinic", "min_fundus_px": 64, "precisions": ["fp32"]}
    )
    assert status == 0, err
    dealt = LabelledSet.whole(run / "labels.csv")
    splits = [set(dealt.split(name).patients) for name in ("train", "val", "test")]
    assert list(map(len, splits)) == pytest.approx([64, 8, 8], abs=1)
    assert len(set.union(*splits)) == 80

    status, _, err = cli("export", run / "export.toml", "--out", tmp_path / "pack")
    assert status == 0, err
    manifest = Pack(tmp_path / "pack").manifest
    assert (manifest.name, manifest.findings) == ("clinic", ["spots"])
    assert "chance" in manifest.not_screened
    assert "already exists" in train(changes)[1]


def test_a_stopped_run_resumes_and_ends_with_the_same_weights(train, monkeypatch):
    changes = {"epochs": 3, "arguments": {"drop_rate": 0.2}}
    whole = train(changes, out="whole")[2]
    batch, drawn = loop.Batches.__getitem__, []

    def stopping(batches, step):
        drawn.append(step)
        if len(drawn) == 13:
            raise KeyboardInterrupt
        return batch(batches, step)

    monkeypatch.setattr(loop.Batches, "__getitem__", stopping)
    assert train(changes)[0] == 130
    run = train(changes)[2]
    assert drawn[13] == 8  # where the first epoch ended
    assert (run / "net.safetensors").read_bytes() == (whole / "net.safetensors").read_bytes()
    assert not (run / "unfinished").exists()


def test_workers_that_augment_for_a_gpu_give_the_same_weights(train, monkeypatch):
    alone = train({"epochs": 1}, out="alone")[2]
    monkeypatch.setattr(loop, "_spare_cores", lambda: 1)
    helped = train({"epochs": 1})[2]
    assert (helped / "net.safetensors").read_bytes() == (alone / "net.safetensors").read_bytes()


def test_a_student_follows_stored_scores_and_a_network_alike(train, tmp_path):
    contrary = tmp_path / "contrary.csv"
    contrary.write_text("\n".join(["file,spots", *(f"{n}.png,{1 - n % 2}" for n in range(160))]))
    taught = {"teacher_share": 1, "augment": "reframe", "epochs": 5}
    teacher = taught | {"name": "teacher", "deploy": False, "teachers": [{"scores": contrary}]}
    smaller = TINY["preprocess"] | {"side": 48}
    student = taught | {"preprocess": smaller, "teachers": [{"network": "teacher"}]}
    status, err, run = train(teacher, student)
    assert (status, "nothing to export" in err) == (2, True)
    assert _gap(run) < -0.3


def test_lean_int8_training_keeps_a_teachers_features_and_its_own_layout(train, tmp_path):
    base = {"architecture": "test_efficientnet", "augment": "reframe"}
    start = train(base | {"epochs": 6}, out="first")[2] / "net.safetensors"
    teacher = base | {"name": "teacher", "deploy": False, "epochs": 0, "start": start}
    student = base | {"start": start, "lean": True, "epochs": 2, "int8_epochs": 1, "rate": 1e-3}
    status, err, run = train(
        teacher, student | {"teachers": [{"network": "teacher", "features": 1}]}
    )
    assert status == 0, err
    before, after = load_file(start), load_file(run / "net.safetensors")
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert "conv_stem.weight" in changed
    assert not [name for name in changed if "running" in name or "conv_dw" in name]
    assert _gap(run) > 0.3


def test_steadiness_lessens_what_saving_again_does_to_the_logits(train):
    rng, preprocess = np.random.default_rng(0), Preprocess(**TINY["preprocess"])
    squares = [preprocess.resize(draw_eye(seed, seed % 2)) for seed in range(200, 240)]
    copies = [resaved(square, rng) for square in squares]
    inputs = torch.tensor(np.concatenate(list(map(preprocess.normalise, squares + copies))))

    def unsteadiness(weight):
        run = train({"steadiness": weight, "augment": "none", "epochs": 4}, out=f"{weight}")[2]
        network = timm.create_model("test_resnet", num_classes=1).eval()
        network.load_state_dict(load_file(run / "net.safetensors"))
        before, after = network(inputs).detach().chunk(2)
        return (after - before).std() / before.std()

    assert unsteadiness(5) < 0.7 * unsteadiness(0)


@pytest.mark.parametrize("architecture", ["mobilenetv3_small_050", "test_resnet"])
def test_a_lean_network_has_the_gradients_of_the_plain_one(architecture):
    torch.manual_seed(0)
    plain, lean = (timm.create_model(architecture, num_classes=2).double() for _ in range(2))
    images = torch.randn(4, 3, 67, 67).double()
    for _ in range(30):
        plain(images)  # gives the norms statistics
    lean.load_state_dict(plain.state_dict())
    control = Lean(lean, images)
    for network in (plain.eval(), lean.train()):
        network(images).square().sum().backward()
    pairs = zip(plain.parameters(), lean.parameters(), strict=True)
    for wanted, got in ((a.grad, b.grad) for a, b in pairs if b.requires_grad):
        torch.testing.assert_close(got, wanted)
    control.rounding = True
    assert 0 < (lean(images) - plain(images)).abs().max() < 0.5 * plain(images).abs().max()


def test_a_transformers_rate_falls_layer_by_layer_from_the_head():
    keys = NETWORK | {"architecture": "test_vit", "layer_decay": 0.5, "head_rate": 0.1}
    network = timm.create_model("test_vit", num_classes=1)
    groups = supervised.groups(network, msgspec.convert(keys, Network))
    rates = {weight: group["lr"] for group in groups for weight in group["params"]}
    assert rates.keys() == set(network.parameters())
    blocks = [rates[block.attn.qkv.weight] for block in network.blocks]
    assert np.divide(blocks[:-1], blocks[1:]) == pytest.approx(0.5)
    assert rates[network.patch_embed.proj.weight] < blocks[0]
    assert rates[network.head.weight] == 0.1


def test_a_transformer_starts_from_a_checkpoint_of_another_size_and_head(train, tmp_path):
    save_file(timm.create_model("test_vit").state_dict(), start := tmp_path / "vit.safetensors")
    changes = {"architecture": "test_vit", "start": start, "rate": 1e-3, "augment": "none"}
    status, err, run = train(changes | {"layer_decay": 0.9, "epochs": 4})
    assert status == 0, err
    assert _gap(run) > 0.3


def test_unknown_labels_teach_nothing(train, eyes, tmp_path):
    """Most eyes with spots are unlabelled. Were they taken for healthy, spots would score low."""
    rows = [
        f"{eyes.parent}/{n}.png,train,{n % 2 if n % 8 in (0, 1, 2, 4, 6) else ''}"
        for n in range(140)
    ]
    rows += [f"{eyes.parent}/{n}.png,val,{n % 2}" for n in range(140, 160)]
    (labels := tmp_path / "few.csv").write_text("\n".join(["file,split,spots", *rows]))
    scores = _scores(train({"augment": "reframe", "epochs": 12}, labels=labels)[2])
    assert np.median([p for n, p in scores.items() if n % 2]) > 0.8


def test_painted_lesions_teach_a_finding_that_the_photographs_cannot(train):
    changes = {"findings": ["chance"], "painted": ["chance"], "augment": "reframe", "epochs": 12}
    network = timm.create_model("test_resnet", num_classes=1).eval()
    network.load_state_dict(load_file(train(changes)[2] / "net.safetensors"))
    eyes, preprocess = [draw_eye(n, 0) for n in range(200, 220)], Preprocess(**TINY["preprocess"])
    plain, painted = (
        network(torch.tensor(np.concatenate(list(map(preprocess, some))))).mean()
        for some in (eyes, [paint_lesions(eye, severity=2) for eye in eyes])
    )
    assert painted > plain + 1


def test_class_folders_are_dealt_into_splits_and_a_copy_stays_with_its_original(
    train, eyes, tmp_path
):
    for n in range(60):
        folder = tmp_path / "classes" / ("spots" if n % 2 else "healthy")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(eyes.parent / f"{n}.png", folder)
        Image.open(eyes.parent / f"{n}.png").resize((200, 200)).save(
            folder / f"{n}.jpg", quality=80
        )
    run = train({"epochs": 1}, labels=tmp_path / "classes")[2]
    dealt = LabelledSet.whole(run / "labels.csv")
    splits = {
        (file.stem, split) for file, split in zip(dealt.files, dealt.text("split"), strict=True)
    }
    assert (len(dealt.rows), len(splits), len({split for _, split in splits})) == (120, 60, 3)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("other.png,p0,val,1", "patient p0 is in both 'train' (0.png) and 'val' (other.png)"),
        (
            "copy.jpg,p9,val,1",
            "the same photograph is in two splits: 1.png in 'train' and copy.jpg",
        ),
        ("gone.png,p9,val,1", "gone.png"),
    ],
)
def test_a_leak_or_a_missing_file_is_refused(train, save, tmp_path, row, cause):
    for seed, name in enumerate(("0.png", "1.png", "other.png")):
        save(draw_eye(seed, 0), name)
    Image.open(tmp_path / "1.png").resize((300, 300)).save(tmp_path / "copy.jpg", quality=70)
    labels = tmp_path / "leak.csv"
    labels.write_text(f"file,patient,split,spots\n0.png,p0,train,0\n1.png,p1,train,1\n{row}")
    status, err, _ = train(labels=labels)
    assert (status, cause in err) == (2, True), err


@pytest.mark.parametrize(
    ("changes", "tables", "cause"),
    [
        ({"findings": ["nevus"]}, {}, "labels.csv: no column 'nevus'"),
        ({"architecture": "resnet7"}, {}, "timm has no architecture 'resnet7'"),
        ({"start": "gone.safetensors"}, {}, "gone.safetensors: cannot be read"),
        ({"teachers": [{"network": "net"}]}, {}, "teacher must be one of []"),
        ({"int8_epochs": 1}, {}, "need `lean = true`"),
        ({"architecture": "test_vit", "lean": True}, {}, "need a CNN"),
        ({"epoch": 3}, {}, "unknown field `epoch`"),
        ({}, {"pack": {"version": "first"}}, "[pack] does not make an export recipe"),
    ],
)
def test_a_faulty_recipe_is_refused(train, changes, tables, cause):
    status, err, _ = train(changes, **tables)
    assert (status, cause in err) == (2, True), err


@pytest.mark.parametrize(
    ("name", "schema"),
    [
        ("detector", FineTuning),
        ("detector-lesions", FineTuning),
        ("distil", FineTuning),
        ("five-cnns-train", FineTuning),
        ("low-shot", LowShotRecipe),
        ("infomax", InfoMaxRecipe),
        ("low-shot-sweep", Sweep),
    ],
)
def test_each_shipped_recipe_reads_and_names_real_networks(name, schema):
    read_recipe(path := RECIPES / f"{name}.toml", schema, None)
    named = [
        line.split('"')[1] for line in path.read_text().splitlines() if line[:12] == "architecture"
    ]
    assert named
    assert all(timm.get_pretrained_cfg(architecture) for architecture in named)
