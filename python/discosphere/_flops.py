"""What `torch.utils.flop_counter.FlopCounterMode` counts for each operator.

As for PyTorch's own operators, it is two for each multiply-add of the definition, whichever algorithm runs.
Each function gets its operator's arguments, with shapes in place of tensors.
"""

import json
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.flop_counter import register_flop_formula

from . import _native

_operators = torch.ops.discosphere
_Shape = torch.Size


def _with_and_without_mask(*names: str) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Registers a formula for these operators and their masked forms. Hidden pairs count like any other."""

    def register(formula: Callable[..., int]) -> Callable[..., int]:
        for name in names:
            register_flop_formula(getattr(_operators, name))(formula)
            register_flop_formula(getattr(_operators, f"masked_{name}"))(_after_mask(formula))
        return formula

    return register


def _after_mask(formula: Callable[..., int]) -> Callable[..., int]:
    return lambda mask, *arguments, out_shape: formula(*arguments, out_shape=out_shape)


def _points(field: _Shape) -> int:
    """Of all samples."""
    return field[0] * math.prod(field[2:])


def _per_pair(field: _Shape, spec: str, products: int) -> int:
    return 2 * field[0] * _native.pair_count(spec) * products


def _convolution(x: _Shape, weight: _Shape, output: _Shape, spec: str) -> int:
    """The stencil, then the weights. A transposed layer has them the other way round."""
    filtered, mixed = (output, x) if json.loads(spec)["transposed"] else (x, output)
    return _per_pair(x, spec, filtered[1] * weight[2]) + 2 * _points(mixed) * math.prod(weight)


@register_flop_formula(_operators.disco_conv)
def _conv(x: _Shape, weight: _Shape, bias: Any, spec: str, *_: Any, out_shape: _Shape) -> int:
    return _convolution(x, weight, out_shape, spec)


@register_flop_formula(_operators.disco_conv_backward)
def _conv_backward(
    grad: _Shape, x: _Shape | None, weight: _Shape | None, spec: str, *_: Any, out_shape: list[_Shape]
) -> int:
    """The input's gradient needs the weight, and the weight's the input. Each counts as a forward pass."""
    gradients = (x is not None) + (weight is not None)
    return gradients and gradients * _convolution(x or out_shape[0], weight or out_shape[1], grad, spec)


@_with_and_without_mask("attention", "attention_with_dropout")
def _attention(query: _Shape, key: _Shape, value: _Shape, spec: str, *_: Any, out_shape: Any) -> int:
    return _per_pair(query, spec, key[1] + value[1])


@_with_and_without_mask("attention_backward")
def _attention_backward(grad: _Shape, saved: list[_Shape], spec: str, *_: Any, out_shape: Any) -> int:
    """With the scores, which are computed again."""
    query, *_others = saved
    return _per_pair(query, spec, 3 * query[1] + 2 * grad[1])


@_with_and_without_mask("attention_tangent")
def _attention_tangent(
    query: _Shape, key: _Shape, value: _Shape, dq: Any, dk: Any, dv: Any, spec: str, *_: Any, out_shape: Any
) -> int:
    return _per_pair(query, spec, 3 * key[1] + 2 * value[1])


register_flop_formula(_operators._attention_tangent_in_blocks)(_after_mask(_attention_tangent))


@register_flop_formula(_operators._attention_second_derivatives)
def _attention_second_derivatives(
    mask: Any, grad: _Shape, inputs: list[_Shape], tangents: Any, spec: str, *_: Any, out_shape: Any
) -> int:
    query, *_others = inputs
    return _per_pair(query, spec, 7 * query[1] + 5 * grad[1])


@register_flop_formula(_operators.project)
def _project(x: _Shape, weight: _Shape, *_: Any, out_shape: Any) -> int:
    return 2 * _points(x) * math.prod(weight)


@register_flop_formula(_operators.project_backward)
def _project_backward(
    grads: Any, x: _Shape, weight: _Shape, for_input: bool, for_parameters: bool, out_shape: Any
) -> int:
    return (for_input + for_parameters) * 2 * _points(x) * math.prod(weight)


@register_flop_formula(_operators.interpolate)
def _interpolate(x: _Shape, spec: str, *_: Any, out_shape: Any) -> int:
    return _per_pair(x, spec, x[1])


@register_flop_formula(_operators.pool)
def _pool(x: _Shape, spec: str, adjoint: bool, extents: Any, out_shape: _Shape) -> int:
    return 2 * math.prod(x if adjoint else out_shape) * int(math.prod(json.loads(spec)["kernel_size"]))


@register_flop_formula(_operators.harmonics)
def _harmonics(x: _Shape, spec: str, *_: Any, out_shape: Any) -> int:
    """The sums over rings, of real and imaginary parts. PyTorch counts no FFTs."""
    return _per_pair(x, spec, x[1] * (8 if json.loads(spec)["vector"] else 2))


def _degree_products(coefficients: _Shape, weight: _Shape) -> int:
    """A complex product is four real ones, and a degree l has l + 1 orders."""
    return 8 * coefficients[0] * math.prod(weight) * (weight[3] + 1) // 2


@register_flop_formula(_operators.mix_degrees)
def _mix_degrees(x: _Shape, weight: _Shape, *_: Any, out_shape: Any) -> int:
    return _degree_products(x, weight)


@register_flop_formula(_operators.correlate_degrees)
def _correlate_degrees(x: _Shape, *_: Any, out_shape: _Shape) -> int:
    return _degree_products(x, out_shape)
