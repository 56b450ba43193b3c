"""Each kind of checkpoint and head, against what its own library computes."""

import argparse
import os

import numpy as np
import onnx
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image

from eyedge import Screener
from tests.export.workshop import INPUT

NOT_TIMM = {"architecture": None}
GRADES = {"classes": ["none", "mild", "severe"], "thresholds": {"refer": 0.5}}
TINY_VIT = {"embed_dim": 32, "depth": 2, "num_heads": 2}
FACTORY = """
import timm

def make(classes):
    return timm.create_model("test_resnet", num_classes=classes)
"""


@pytest.fixture
def eyes(study):
    return [study.parent / f"images/{index}.png" for index in range(8)]


@pytest.fixture
def screened(export, eyes):
    """Export a model, and give the pack's probabilities for `eyes`."""

    def screened(model):
        status, err, out = export(model)
        assert status == 0, err
        with Screener(out, "onnxruntime") as screener:
            results = screener.screen_many(eyes)
            return np.array([[f.probability for f in each.findings.values()] for each in results])

    return screened


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def _assert_same(got, wanted):
    np.testing.assert_allclose(got, wanted.detach().reshape(got.shape), atol=2e-3)
    assert np.ptp(got, axis=0).min() > 0.3


@torch.no_grad()
def _fit(network, head, inputs, labels):
    """Set `head` so that the untrained `network` gives logits near 2 and -2 by label."""
    seen = []
    hook = head.register_forward_pre_hook(lambda _, given: seen.append(given[0].double()))
    network.eval()(inputs)
    hook.remove()
    centred = seen[0] - seen[0].mean(dim=0)
    wanted = 4 * labels.double() - 2
    weights = torch.linalg.pinv(centred, rtol=2e-3) @ wanted
    head.weight[:], head.bias[:] = weights.T, wanted.mean(dim=0) - seen[0].mean(dim=0) @ weights


@pytest.fixture
def resnet(workshop):
    checkpoint = workshop / "test_resnet.safetensors"
    return timm.create_model("test_resnet", num_classes=2, checkpoint_path=checkpoint).eval()


def test_torchvision_with_a_softmax_head_saved_by_data_parallel(screened, examples, tmp_path):
    inputs, labels = examples
    network = torchvision.models.resnet18(num_classes=3)
    _fit(network, network.fc, inputs, torch.eye(3)[labels.sum(dim=1).long()])
    torch.save({"model": torch.nn.DataParallel(network).state_dict()}, file := tmp_path / "m.pt")
    model = {"source": "torchvision", "architecture": "resnet18", "checkpoint": file, **GRADES}
    got = screened(model | {"activation": "softmax", "findings": {"refer": ["mild", "severe"]}})
    _assert_same(got, network(inputs[:8]).softmax(dim=1)[:, 1:].sum(dim=1))


def test_a_factory_with_an_ordinal_head(screened, resnet, examples, tmp_path):
    (file := tmp_path / "mine.py").write_text(FACTORY)
    model = {"source": "python", "file": file, "function": "make", "arguments": {"classes": 2}}
    head = {"activation": "ordinal", "findings": {"refer": ["severe"]}, **GRADES}
    _assert_same(screened(model | head | NOT_TIMM), resnet(examples[0][:8]).sigmoid()[:, 1])


class _AsKeras(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, bgr_nhwc):
        return self.network(bgr_nhwc.flip(3).permute(0, 3, 1, 2)).sigmoid()


@pytest.mark.filterwarnings("ignore")
def test_an_old_nhwc_bgr_onnx_file_that_ends_in_its_activation(
    screened, export, resnet, examples, tmp_path
):
    torch.onnx.export(
        _AsKeras(resnet),
        torch.zeros(1, 96, 96, 3),
        file := tmp_path / "keras.onnx",
        input_names=["input_1"],
        dynamic_axes={"input_1": [0]},
        opset_version=13,
        dynamo=False,
    )
    assert onnx.load(file).graph.node[-1].op_type == "Sigmoid"
    bgr = INPUT | {"channels": "bgr", "mean": INPUT["mean"][::-1], "std": INPUT["std"][::-1]}
    model = {"source": "onnx", "checkpoint": file, "preprocess": bgr, **NOT_TIMM}
    assert "not FLOAT (1, 3, 96, 96)" in export(model | {"layout": "nchw"})[1]
    model |= {"layout": "nhwc", "precisions": ["fp16", "int8"]}
    assert screened(model) == pytest.approx(resnet(examples[0][:8]).sigmoid().detach(), abs=0.1)
    assert (tmp_path / "pack/spots.int8-tensorrt.onnx").exists()


def test_hugging_face_states_its_own_classes_and_preprocessing(
    screened, export, examples, tmp_path
):
    inputs, labels = examples
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 96}
    config = transformers.ViTConfig(id2label={0: "dr", 1: "haze"}, intermediate_size=64, **sizes)
    network = transformers.ViTForImageClassification(config)
    _fit(network, network.classifier, inputs, labels)
    network.save_pretrained(folder := tmp_path / "hf")
    network.vit.save_pretrained(tmp_path / "headless")
    transformers.ViTImageProcessor(
        size=96, resample=Image.Resampling.BICUBIC, image_mean=INPUT["mean"], image_std=INPUT["std"]
    ).save_pretrained(folder)
    model = {"source": "huggingface", "checkpoint": folder, **NOT_TIMM}
    assert "the recipe's differ" in export(model | {"classes": ["haze", "dr"]})[1]
    assert "classifier.weight" in export(model | {"checkpoint": tmp_path / "headless"})[1]
    got = screened(model | {"classes": None, "preprocess": None})
    _assert_same(got, network(inputs[:8]).logits.sigmoid())


def test_a_timm_vit_has_its_positions_resampled_to_the_deployed_size(screened, examples, tmp_path):
    network = timm.create_model("test_vit", num_classes=2, img_size=160, dynamic_img_size=True)
    _fit(network, network.head, *examples)
    torch.save(network.state_dict(), file := tmp_path / "vit.pth")
    got = screened({"architecture": "test_vit", "checkpoint": file})
    _assert_same(got, network(examples[0][:8]).sigmoid())
    nodes = onnx.load(tmp_path / "pack/spots.fp32.onnx").graph.node
    assert "Resize" not in {node.op_type for node in nodes}


class _LinearProbe(torch.nn.Module):
    """Two blocks' class tokens and the last one's mean patch, as DINOv2's classifiers take."""

    def __init__(self, backbone):
        super().__init__()
        self.backbone, self.linear = backbone, torch.nn.Linear(96, 2)

    def forward(self, image):
        vit = self.backbone
        patches = vit.patch_embed(image)
        tokens = torch.cat([vit.cls_token.expand(len(image), -1, -1), patches], 1) + vit.pos_embed
        first = vit.blocks[0](tokens)
        first, last = vit.norm(first), vit.norm(vit.blocks[1](first))
        return self.linear(torch.cat([first[:, 0], last[:, 0], last[:, 1:].mean(dim=1)], dim=1))


def test_a_dino_teacher_and_its_linear_head(screened, examples, tmp_path):
    name = "vit_small_patch16_224"
    probe = _LinearProbe(timm.create_model(name, num_classes=0, img_size=96, **TINY_VIT))
    _fit(probe, probe.linear, *examples)
    teacher = {f"module.backbone.{k}": v for k, v in probe.backbone.state_dict().items()}
    teacher["module.head.last_layer.weight_g"] = torch.ones(8)
    torch.save({"teacher": teacher, "args": argparse.Namespace(lr=1)}, tmp_path / "dino.pth")
    head = {f"module.linear.{k}": v for k, v in probe.linear.state_dict().items()}
    torch.save({"state_dict": head, "epoch": 100}, tmp_path / "head.pth")
    files = {"checkpoint": tmp_path / "dino.pth", "head": tmp_path / "head.pth"}
    model = {"source": "dino", "architecture": name, "arguments": TINY_VIT, **files}
    got = screened(model | {"class_tokens": 2, "patch_mean": "appended"})
    _assert_same(got, probe(examples[0][:8]).sigmoid())


def test_retfound_needs_a_head_and_to_be_told_how_it_normalised(
    screened, export, examples, tmp_path
):
    name, file = "vit_large_patch16_224", tmp_path / "retfound.pth"
    network = timm.create_model(name, num_classes=2, img_size=96, global_pool="avg", **TINY_VIT)
    torch.nn.init.uniform_(network.fc_norm.weight, 0.5, 2)
    state = network.state_dict()
    network.fc_norm = torch.nn.Sequential(network.fc_norm, network.fc_norm)
    _fit(network, network.head, *examples)
    model = {"source": "retfound", "architecture": name, "arguments": TINY_VIT, "checkpoint": file}

    torch.save({"model": {k: v for k, v in state.items() if "head" not in k}}, file)
    assert "is a feature extractor" in export(model)[1]
    torch.save({"model": state, "args": argparse.Namespace(nb_classes=2), "epoch": 3}, file)
    assert "state `fc_norm`" in export(model)[1]
    _assert_same(screened(model | {"fc_norm": "twice"}), network(examples[0][:8]).sigmoid())


def test_a_checkpoint_cannot_run_code(export, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": Trap()}, tmp_path / "trap.pth")
    status, err, _ = export({"checkpoint": tmp_path / "trap.pth"})
    assert status == 2
    assert "could run code" in err
    assert not (tmp_path / "ran").exists()
