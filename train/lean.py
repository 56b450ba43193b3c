"""Fine-tune a CNN as it will be deployed: batch norms folded into convolutions, and perhaps INT8.

The norms' statistics and the depthwise filters are frozen. That lets batches be small, and spares
the passes that take most of a CPU's time. The network's state dict keeps its usual layout.
"""

import functools
from typing import Any

import torch
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn
from torch.nn import functional

from eyedge.errors import RecipeError

_WEIGHT_LEVELS = 63  # seven bits, as export gives a CPU


class Lean:
    """Changes how `network` computes, in place. Set `rounding` to simulate INT8."""

    def __init__(self, network: nn.Module, example: Tensor) -> None:
        self.rounding = False
        with torch.no_grad():
            before, pairs = _pairs(network.eval(), example)
            for convolution, norm in pairs:
                if _is_depthwise(convolution):
                    convolution.weight.requires_grad_(False)
                    norm.weight.requires_grad_(False)
                convolution.forward = functools.partial(self._convolve, convolution, norm)  # type: ignore[method-assign]
                norm.forward = getattr(norm, "act", nn.Identity()).forward
            for module in network.modules():
                if type(module) is SqueezeExcite:
                    module.forward = functools.partial(_excite, module)  # type: ignore[method-assign]
                elif isinstance(module, nn.BatchNorm2d):
                    module.register_forward_pre_hook(_freeze)
            after = network(example)
        if not pairs or not torch.allclose(before, after, atol=0.02 * float(before.abs().max())):
            raise RecipeError(
                "`lean` and `int8_epochs` need a CNN whose batch norms each follow a convolution"
            )

    def _convolve(self, layer: nn.Conv2d, norm: Any, features: Tensor) -> Any:
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight = layer.weight * scale[:, None, None, None]
        bias = norm.bias + scale * ((0 if layer.bias is None else layer.bias) - norm.running_mean)
        if self.rounding:
            weight = _round(weight, weight.abs().amax((1, 2, 3), keepdim=True) / _WEIGHT_LEVELS)
            low, high = features.detach().permute(0, 2, 3, 1).aminmax()
            features = _round(features, (high - low) / 255)
        if _is_depthwise(layer) and features.device.type == "cpu":
            kind = features.dtype
            return _Depthwise.apply(features, weight.to(kind), bias.to(kind), layer.stride[0])
        return layer._conv_forward(features, weight, bias)


def _pairs(network: nn.Module, example: Tensor) -> tuple[Tensor, list[tuple[nn.Conv2d, Any]]]:
    """Run the network, and note each batch norm that reads a convolution's output."""
    makers: dict[Tensor, nn.Conv2d] = {}
    pairs = []

    def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if type(module) is nn.Conv2d:
            makers[output] = module
        elif isinstance(module, nn.BatchNorm2d) and inputs[0] in makers:
            pairs.append((makers[inputs[0]], module))

    with nn.modules.module.register_module_forward_hook(note):
        return network(example), pairs


def _freeze(norm: nn.Module, _: object) -> None:
    norm.eval()


def _is_depthwise(layer: nn.Conv2d) -> bool:
    centred = layer.padding == (layer.kernel_size[0] // 2,) * 2 and layer.dilation == (1, 1)
    return centred and 1 < layer.groups == layer.in_channels == layer.out_channels


class _Depthwise(torch.autograd.Function):
    """Its gradient is itself a forward convolution, which oneDNN does ten times faster."""

    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor, bias: Tensor, stride: int) -> Any:
        context.weight, context.stride, context.shape = weight, stride, features.shape
        return functional.conv2d(
            features, weight, bias, stride, weight.shape[2] // 2, groups=len(weight)
        )

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        spread = gradient = gradients[0]
        weight, stride = context.weight.to(gradient.dtype), context.stride
        if stride > 1:
            spread = torch.empty(
                context.shape, dtype=gradient.dtype, memory_format=torch.channels_last
            ).zero_()
            spread[:, :, ::stride, ::stride] = gradient
        inward = functional.conv2d(
            spread, weight.flip(2, 3), None, 1, weight.shape[2] // 2, groups=len(weight)
        )
        return inward, None, gradient.sum((0, 2, 3)), None


def _excite(block: Any, features: Tensor) -> Any:
    """As timm's, but a sum's gradient is a view, where a mean's is a copy in the slow layout."""
    mean = features.sum((2, 3), keepdim=True) / (features.shape[2] * features.shape[3])
    return features * block.gate(block.conv_expand(block.act1(block.conv_reduce(mean))))


def _round(values: Tensor, step: Tensor) -> Tensor:
    """Round to a multiple of `step`, and pass the gradient straight through."""
    with torch.no_grad():
        step = step.clamp_min(1e-12)
        error = (values / step).round_().mul_(step).sub_(values)
    return values + error
