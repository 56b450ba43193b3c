"""A plain U-Net. Its tensors are named as nnU-Net v2 names them, so either's checkpoints load."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import torch
from msgspec import Meta
from torch import Tensor, nn

from eyedge.export.recipe_file import Section

_Count = Annotated[int, Meta(ge=1, le=2048)]
_Pair = tuple[_Count, _Count]


class Shape(Section, kw_only=True):
    """An entry for each stage, from the finest. `decoder` runs from the coarsest but one."""

    features: Annotated[tuple[_Count, ...], Meta(min_length=2)]
    strides: tuple[_Pair, ...]
    kernels: tuple[_Pair, ...] = ()
    encoder: tuple[_Count, ...] = ()
    decoder: tuple[_Count, ...] = ()
    norm: Literal["batch", "instance"] = "batch"
    leak: Annotated[float, Meta(ge=0, lt=1)] = 0

    def __post_init__(self) -> None:
        stages = len(self.features)
        self.kernels = self.kernels or ((3, 3),) * stages
        self.encoder = self.encoder or (2,) * stages
        self.decoder = self.decoder or (1,) * (stages - 1)
        if {len(self.strides), len(self.kernels), len(self.encoder), len(self.decoder) + 1} != {
            stages
        }:
            raise ValueError(f"a U-Net with {stages} `features` needs {stages} of its other keys")

    def check_fits(self, height: int, width: int) -> None:
        """Raise ValueError unless every stage halves an input of that size exactly."""
        rows, columns = torch.tensor(self.strides).prod(dim=0).tolist()
        if height % rows or width % columns:
            raise ValueError(f"`height` must be a multiple of {rows}, and `width` of {columns}")


class UNet(nn.Module):
    """From grey images to logits, at the size of the first stage."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        widths = shape.features
        self.encoder: Any = nn.Module()
        self.decoder: Any = nn.Module()
        self.encoder.stages = nn.ModuleList(
            nn.Sequential(_Stack(shape, n, before, count, shape.strides[n]))
            for n, (before, count) in enumerate(zip((1, *widths), shape.encoder, strict=False))
        )
        rising = range(len(widths) - 2, -1, -1)
        self.decoder.transpconvs = nn.ModuleList(
            nn.ConvTranspose2d(widths[n + 1], widths[n], shape.strides[n + 1], shape.strides[n + 1])
            for n in rising
        )
        self.decoder.stages = nn.ModuleList(
            _Stack(shape, n, 2 * widths[n], count, (1, 1))
            for n, count in zip(rising, shape.decoder, strict=True)
        )
        self.decoder.seg_layers = nn.ModuleList(nn.Conv2d(widths[n], classes, 1) for n in rising)

    def forward(self, images: Tensor) -> Any:
        return self.decoder.seg_layers[-1](self.decoded(images)[-1])

    def decoded(self, images: Tensor) -> list[Tensor]:
        """Each decoder stage's features, for its own one of `decoder.seg_layers`."""
        skips = [images]
        for stage in self.encoder.stages:
            skips.append(stage(skips[-1]))
        found = [skips.pop()]
        for rise, stage in zip(self.decoder.transpconvs, self.decoder.stages, strict=True):
            found.append(stage(torch.cat([rise(found[-1]), skips.pop()], dim=1)))
        return found[1:]


class Ensemble(nn.Module):
    """The mean of several networks' logits."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, images: Tensor) -> Any:
        first, *others = (member(images) for member in self.members)
        return sum(others, first) / len(self.members) if others else first


class _Layer(nn.Sequential):
    def __init__(self, shape: Shape, stage: int, before: int, stride: _Pair) -> None:
        super().__init__()
        width, (rows, columns) = shape.features[stage], shape.kernels[stage]
        norm = nn.BatchNorm2d if shape.norm == "batch" else nn.InstanceNorm2d
        self.conv = nn.Conv2d(before, width, (rows, columns), stride, (rows // 2, columns // 2))
        self.norm = norm(width, affine=True)
        self.nonlin = nn.LeakyReLU(shape.leak, True) if shape.leak else nn.ReLU(True)


class _Stack(nn.Sequential):
    def __init__(self, shape: Shape, stage: int, before: int, count: int, stride: _Pair) -> None:
        super().__init__()
        rest = (_Layer(shape, stage, shape.features[stage], (1, 1)) for _ in range(count - 1))
        self.convs = nn.Sequential(_Layer(shape, stage, before, stride), *rest)
