"""`nnunet/` has two small folds, and the mask that nnU-Net's own predictor made with them."""

import json
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch
from PIL import Image

from eyedge.errors import RecipeError
from eyedge.export.drawn_scans import draw_scan
from eyedge.export.sources.nnunet import from_nnunet
from eyedge.export.sources.state import read_stored

FOLDER = Path(__file__).with_name("nnunet")


def test_the_pack_gives_nnunets_own_mask(cli, save, tmp_path):
    for n in range(8):
        save(draw_scan(60 + 8 * n, n)[0][::4, ::4], f"scans/{n}.png")
    segmenter = {
        "source": "nnunet",
        "checkpoints": sorted(FOLDER.glob("*.pth")),
        "precisions": ["fp32"],
    }
    tables = {"name": "imported", "version": "1", "parity": {"images": "scans"}}
    tables["segmenter"] = segmenter | {"licence": "None", "origin": "A test"}
    (tmp_path / "recipe.toml").write_bytes(msgspec.toml.encode(tables, enc_hook=str))
    status, _, error = cli("export", tmp_path / "recipe.toml", "--out", pack := tmp_path / "pack")
    assert status == 0, error
    words = ["--eye", "left", "--pattern", "circle", "--depth-um", "15.5", "--across-um", "90"]
    out = cli(
        "oct", FOLDER / "scan.png", *words, "--pack", pack, "--out", tmp_path, "--format", "jsonl"
    )[1]
    got = np.asarray(Image.open(Path(json.loads(out)["masks"], "0000.png")))
    wanted = np.asarray(Image.open(FOLDER / "mask.png"))
    assert len(np.unique(wanted)) == 3
    assert np.mean(got != wanted) < 0.001


def _edited(tmp_path, edit):
    stored = read_stored(FOLDER / "fold_0.pth")
    edit(stored["init_args"]["plans"]["configurations"]["2d"])
    torch.save(stored, tmp_path / "edited.pth")
    return tmp_path / "edited.pth"


def test_plans_from_before_version_2_3_give_the_same_network(tmp_path):
    def older(plan):
        own = plan.pop("architecture")["arch_kwargs"]
        plan.update(
            UNet_class_name="PlainConvUNet",
            UNet_base_num_features=4,
            unet_max_num_features=8,
            conv_kernel_sizes=own["kernel_sizes"],
            pool_op_kernel_sizes=own["strides"],
            n_conv_per_stage_encoder=own["n_conv_per_stage"],
            n_conv_per_stage_decoder=own["n_conv_per_stage_decoder"],
        )

    old, new = from_nnunet(_edited(tmp_path, older)), from_nnunet(FOLDER / "fold_0.pth")
    images = torch.randn(1, 1, 64, 48)
    assert torch.equal(old.network(images), new.network(images))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"patch_size": [8, 64, 48]}, "is 3D"),
        ({"UNet_class_name": "ResidualEncoderUNet"}, "only a PlainConvUNet"),
        ({"normalization_schemes": ["CTNormalization"]}, "uses CTNormalization"),
        ({"architecture": {}}, "not an nnU-Net v2 checkpoint"),
    ],
)
def test_what_would_not_be_reproduced_is_refused(tmp_path, change, cause):
    with pytest.raises(RecipeError, match=cause):
        from_nnunet(_edited(tmp_path, lambda plan: plan.update(change)))
