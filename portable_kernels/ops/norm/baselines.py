"""The normalisations in torch, in Liger and in OpenVINO."""

from functools import partial
from typing import Any

import numpy as np

from portable_kernels.core.baselines import (
    Arrays,
    Baseline,
    Baselines,
    Function,
    Passes,
    Sample,
    ends,
    one_result,
    openvino_function,
)
from portable_kernels.core.case import Case
from portable_kernels.ops.norm import reference
from portable_kernels.ops.norm.cases import CASES

_RMS_EPS, _LAYER_EPS, _MVN_EPS = 1e-6, 1e-5, 1e-9  # the operators' defaults
_IN_OPENVINO = ("rms_norm", "add_rms_norm", "layer_norm", "mvn")


def _in_torch(case: Case, arrays: Arrays, place: Any) -> Function:
    import torch
    from torch.nn import functional

    def rms_norm(x: Any, weight: Any) -> Any:
        return functional.rms_norm(x, weight.shape, weight, _RMS_EPS)

    def add_rms_norm(x: Any, residual: Any, weight: Any) -> Any:
        total = x + residual
        return rms_norm(total, weight), total

    def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
        return functional.layer_norm(x, weight.shape, weight, bias, _LAYER_EPS)

    def mvn(x: Any, weight: Any = None, bias: Any = None, eps: float = _MVN_EPS) -> Any:
        """Through torch's fused operators where one fits the axes."""
        if axes == tuple(range(axes[0], x.ndim)):
            return functional.layer_norm(x, x.shape[axes[0] :], eps=eps)
        if axes == (0, *range(2, x.ndim)):
            return functional.batch_norm(x, None, None, weight, bias, training=True, eps=eps)
        variance, mean = torch.var_mean(x, axes, correction=0, keepdim=True)
        return (x - mean) * torch.rsqrt(variance + eps)

    def fused_norm(x: Any, *others: Any) -> Any:
        """Half types are rounded after each step, which is the quickest way in torch."""
        given = dict(zip(keywords["given"].split(), others, strict=True))
        weight, bias = given.get("weight"), given.get("bias")
        if "weight_offset" in keywords:
            weight = weight + keywords["weight_offset"]
        if axes:
            y = mvn(x, eps=_LAYER_EPS) * weight + bias
        elif keywords.get("centre", True):
            y = functional.layer_norm(x, x.shape[-1:], weight, bias, _LAYER_EPS)
        else:
            y = functional.rms_norm(x, x.shape[-1:], weight, _LAYER_EPS)
        if "scale" in given:
            y = torch.addcmul(given["shift"], y, 1 + given["scale"])
        return y * functional.silu(given["gate"]) if "gate" in given else y

    def add_layer_norm(x: Any, residual: Any, weight: Any, bias: Any = None) -> Any:
        total = x + residual
        if keywords.get("centre", True):
            return layer_norm(total, weight, bias), total
        y = functional.rms_norm(total, weight.shape, weight.to(total.dtype), _LAYER_EPS)
        return y.to(x.dtype), total

    def group_norm(x: Any, weight: Any, bias: Any) -> Any:
        y = functional.group_norm(x, keywords["groups"], weight, bias, _LAYER_EPS)
        return functional.silu(y) if "activation" in keywords else y

    def rms_norm_quant(x: Any, weight: Any) -> Any:
        y = rms_norm(x.float(), weight.float()).unflatten(
            -1, (-1, keywords.get("group", x.shape[-1]))
        )
        dtype = getattr(torch, keywords.get("dtype", "int8"))
        scales = y.abs().amax(-1) / (127 if dtype == torch.int8 else 448)
        q = (y / scales[..., None]).flatten(-2)
        return (q.round() if dtype == torch.int8 else q).to(dtype), scales

    keywords, axes = case.keywords, case.keywords.get("axes", ())
    functions: list[Function] = [rms_norm, add_rms_norm, layer_norm, mvn]
    functions += [fused_norm, add_layer_norm, group_norm, rms_norm_quant]
    return next(function for function in functions if function.__name__ == case.forward_op)


def _eager(case: Case, arrays: Arrays, place: Any) -> Function:
    import torch

    function, x = _in_torch(case, arrays, place), arrays[0]
    if case.forward_op != "mvn" or place.type != "cuda" or x.ndim <= 2:
        return function
    # cuDNN is mostly faster. batch_norm takes it only with weight and bias, never in bfloat16.
    dtype = torch.float64 if x.dtype == np.float64 else torch.float32
    ones = torch.ones(x.shape[1], dtype=dtype, device=place)
    return partial(function, weight=ones, bias=torch.zeros_like(ones))


def _in_liger(case: Case, arrays: Arrays, place: Any) -> Function | None:
    if place.type == "cpu":
        return None
    from liger_kernel import ops
    from torch.nn import functional

    def group_norm(x: Any, weight: Any, bias: Any) -> Any:
        y = ops.LigerGroupNormFunction.apply(
            x, weight, bias, len(weight), keywords["groups"], _LAYER_EPS
        )
        return functional.silu(y) if "activation" in keywords else y

    def rms_norm(x: Any, weight: Any) -> Any:
        """Its backward pass is repeated, and so may not overwrite dy."""
        offset, eps = keywords.get("weight_offset", 0.0), _LAYER_EPS if keywords else _RMS_EPS
        return ops.LigerRMSNormFunction.apply(
            x, weight, eps, offset, "gemma" if offset else "llama", False
        )

    def add_rms_norm(x: Any, residual: Any, weight: Any) -> Any:
        return ops.LigerFusedAddRMSNormFunction.apply(x, residual, weight, _RMS_EPS)

    keywords = case.keywords
    functions: dict[str, Function] = {
        "rms_norm": rms_norm,
        "add_rms_norm": add_rms_norm,
        "group_norm": group_norm,
    }
    return rms_norm if "weight_offset" in keywords else functions.get(case.forward_op)


def _in_openvino(case: Case, arrays: Arrays, place: Any) -> Function | None:
    from openvino import opset13 as ops

    if case.op not in _IN_OPENVINO or arrays[0].dtype != np.float32:
        return None

    def rms_norm(x: Any, weight: Any) -> Any:
        """The pattern that OpenVINO fuses into its RMS operator."""
        mean = ops.reduce_mean(ops.power(x, np.float32(2)), np.array([-1]), keep_dims=True)
        root = ops.sqrt(ops.add(mean, np.float32(_RMS_EPS)))
        return ops.multiply(ops.multiply(x, ops.power(root, np.float32(-1))), weight)

    def mvn(x: Any, axes: Any, eps: float) -> Any:
        return ops.mvn(x, np.array(axes), normalize_variance=True, eps=eps, eps_mode="inside_sqrt")

    inputs = [ops.parameter(a.shape, np.float32) for a in arrays if a.shape == arrays[0].shape]
    x, weights = inputs[0], [ops.constant(array) for array in arrays[len(inputs) :]]
    if case.op == "rms_norm":
        outputs = [rms_norm(x, *weights)]
    elif case.op == "add_rms_norm":
        total = ops.add(*inputs)
        outputs = [rms_norm(total, *weights), total]
    elif case.op == "layer_norm":
        outputs = [ops.add(ops.multiply(mvn(x, [-1], _LAYER_EPS), weights[0]), weights[1])]
    else:
        outputs = [mvn(x, case.keywords["axes"], _MVN_EPS)]
    return openvino_function(inputs, outputs)


def _sample(case: Case, arrays: Arrays) -> Sample:
    """The first and the last slice along an axis that is not normalised, or else the last group."""
    shape = arrays[0].shape
    if case.forward_op == "group_norm":
        channels = slice(-(shape[1] // case.keywords["groups"]), None)
        last = (slice(-1, None), channels)
        return Sample([array[last if array.ndim > 1 else channels] for array in arrays], last)
    reduced = case.keywords.get("axes", (len(shape) - 1,))
    first = 1 if "scale" in case.keywords.get("given", "") else 0  # which differs along the batch
    axis = next(a for a in range(first, len(shape)) if a not in reduced)
    index = (slice(None),) * axis + (ends(shape[axis]),)
    return Sample([array[index] if array.shape == shape else array for array in arrays], index)


def _reference(case: Case, arrays: Arrays, place: Any) -> Function:
    """For that sample."""
    one_group = {"groups": 1} if case.forward_op == "group_norm" else {}
    return partial(getattr(reference, case.op), **{**case.keywords, **one_group})


def _passes(case: Case, tensors: Arrays) -> Passes:
    if not case.op.startswith("add_"):
        return one_result(case, tensors)
    total, dy, dsum, *parameters = tensors  # the backward pass is given the sum, not its terms
    term, is_wide = dy.new_zeros(dy.shape), total.dtype != dy.dtype
    inputs = [total, *parameters] if not is_wide else [total, term, *parameters]
    return Passes([term, total, *parameters], inputs, [dy, dsum])


BASELINES = Baselines(
    [
        Baseline("torch", _eager),
        Baseline("torch.compile", _in_torch, compiled=True),
        Baseline("liger", _in_liger, "liger_kernel"),
        Baseline("openvino", _in_openvino, "openvino", on_numpy=True),
    ],
    sample=_sample,
    reference=_reference,
    exact=_in_torch,
    passes=_passes,
    host_case=next(case for case in CASES["rms_norm"] if case.name == "width 128"),
)
