"""Calls of the fused norms with their arrays by name, and a run of one between guard bands."""

from typing import NamedTuple

import harness
import numpy as np
from harness import Guarded, random
from hypothesis import strategies as st
from strategies import SIZES, relaid

import portable_kernels as pk
from portable_kernels.accuracy import TOLERANCE, quantised_error
from portable_kernels.ops.norm import fused, reference

DTYPES = st.sampled_from(["float32", "float32", "float16", "bfloat16"])
EPS = 0.5  # a tiny row's gradient is otherwise all cancellation


class Call(NamedTuple):
    op: str
    arrays: dict
    settings: dict

    def backward(self):
        """The backward pass, with random gradients."""
        arrays, x = dict(self.arrays), self.arrays["x"]
        gradients = {"dy": np.empty_like(x)}
        gradients["dy"][...] = random(x.shape, x.dtype.name, 8) - x.dtype.type(0.5)
        if (total := arrays.pop("residual", None)) is not None:
            arrays["x"], gradients["dsum"] = total, random(x.shape, total.dtype.name, 9)
        return Call(
            f"{self.op}_backward", {"x": arrays.pop("x"), **gradients, **arrays}, self.settings
        )

    def wanted(self):
        function, arrays = getattr(reference, self.op), dict(self.arrays)
        if not self.op.startswith("fused_norm"):
            return harness.as_tuple(function(**arrays, **self.settings))
        given = " ".join(name for name in arrays if name not in ("x", "dy"))
        return harness.as_tuple(function(*arrays.values(), given=given, **self.settings))


def call(op, shape, dtype="float32", order=None, wide=False, **others):
    """A tuple among `others` is a parameter's shape, and True stands for that of x."""
    x = random(shape, dtype)
    if order:
        x = x.transpose(order).copy().transpose(np.argsort(order))
    arrays, settings = {"x": x}, {"eps": EPS}
    for seed, (name, value) in enumerate(others.items(), 1):
        if name in (*fused.PARAMETERS, "residual"):
            own = "float32" if wide and name == "residual" else dtype
            # Halved, so that no product of the factors dwarfs a result that is near zero.
            arrays[name] = (random(shape if value is True else value, "float64", seed) / 2).astype(
                own
            )
        else:
            settings[name] = value
    return Call(op, arrays, settings)


def verify(call, device, config=None, shift=0):
    operator = getattr(fused, call.op)
    inputs = {name: Guarded(array, device, shift) for name, array in call.arrays.items()}
    declared = operator.declaration
    arrays = [call.arrays.get(parameter.name) for parameter in declared.arrays]
    bound = operator.__signature__.bind(**call.arrays, **call.settings)
    bound.apply_defaults()
    settings = [bound.arguments[parameter.name] for parameter in declared.settings]
    layouts = declared.request(arrays, settings, None).outputs
    outputs = {key: harness.guarded_output(own.layout, device) for key, own in layouts.items()}
    out = [outputs[key].array if key in outputs else None for key in declared.outputs]
    placed = {name: guarded.array for name, guarded in inputs.items()}
    operator(**placed, **call.settings, out=out, config=config)
    found, wanted = [pk.to_numpy(guarded.array) for guarded in outputs.values()], call.wanted()
    if call.op == "rms_norm_quant":
        assert quantised_error(found[0], wanted[0]) <= TOLERANCE["float32"]
        found, wanted = found[1:], wanted[1:]
    harness.assert_close(tuple(found), wanted, gradient=call.op.endswith("_backward"))
    harness.assert_contained(inputs.values(), outputs.values(), call.arrays.values())


@st.composite
def _broadcast(draw, shape):
    own = tuple(size if draw(st.booleans()) else 1 for size in shape)
    return own[draw(st.integers(0, len(own) - 1)) :]


@st.composite
def _arguments(draw, op, shape):
    def some(**shapes):
        return {name: draw(own) for name, own in shapes.items() if draw(st.booleans())}

    row, anyhow = st.just(shape[-1:]), _broadcast(shape)
    offset = {"weight_offset": draw(st.sampled_from([0.0, 1.0]))}
    if op == "group_norm":
        groups = [n for n in range(1, shape[1] + 1) if shape[1] % n == 0]
        settings = some(activation=st.just("silu")) | {"groups": draw(st.sampled_from(groups))}
        return some(weight=st.just(shape[1:2]), bias=st.just(shape[1:2])) | settings
    if op == "add_layer_norm":
        settings = {"wide": draw(st.booleans()), "centre": draw(st.booleans())}
        return {"residual": True} | some(weight=row, bias=row) | settings | offset
    if op == "rms_norm_quant":
        groups = st.sampled_from([n for n in range(1, shape[-1] + 1) if shape[-1] % n == 0])
        arrays = some(weight=row, residual=st.just(True), group=groups, wide=st.just(True))
        return arrays | offset
    arrays = some(weight=anyhow, bias=anyhow, scale=anyhow, shift=anyhow, gate=st.just(True))
    axes = draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))
    modes = some(eps_mode=st.just("outside_sqrt"), centre=st.just(False))
    return arrays | {"axes": axes} | modes | offset


@st.composite
def calls(draw, op):
    shape = (*draw(st.lists(SIZES, min_size=1, max_size=3)), draw(SIZES | st.integers(1, 80)))
    made = call(op, shape, draw(DTYPES), **draw(_arguments(op, shape)))
    if op == "rms_norm_quant":
        made.settings["dtype"] = draw(st.sampled_from(["int8", "float8_e4m3fn"]))
    return made._replace(arrays={name: draw(relaid(own)) for name, own in made.arrays.items()})
