"""Hypothesis strategies for operator calls."""

from typing import NamedTuple

import harness
import numpy as np
from hypothesis import strategies as st

import portable_kernels as pk

SIZES = st.sampled_from([1, 2, 3, 4, 5, 8, 12, 17, 32])


class Call(NamedTuple):
    op: str
    arrays: list
    keywords: dict
    shift: int = 0


@st.composite
def relaid(draw, array):
    """The same values with the axes in another order in memory, and with gaps or reversed."""
    if draw(st.integers(0, 2)) == 0:
        return array
    order = draw(st.permutations(range(array.ndim)))
    steps = [draw(st.sampled_from([1, 1, 1, 2, -1])) for _ in order]
    pads = [draw(st.sampled_from([0, 0, 1])) for _ in order]
    sizes = [array.shape[axis] for axis in order]
    room = np.zeros(
        [n * abs(s) + p for n, s, p in zip(sizes, steps, pads, strict=True)], array.dtype
    )
    view = room[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, sizes))]
    view = view.transpose(np.argsort(order))
    view[...] = array
    return view


@st.composite
def _keywords(draw, op, rank):
    if op == "mvn":
        return {
            "axes": draw(st.lists(st.integers(-rank, -1), min_size=1, unique=True)),
            "eps_mode": draw(st.sampled_from(["inside_sqrt", "outside_sqrt"])),
            "normalize_variance": draw(st.sampled_from([True, True, False])),
        }
    return {} if op == "add_rms_norm" else {"axis": draw(st.integers(-rank, rank - 1))}


@st.composite
def norm_calls(draw):
    op = draw(st.sampled_from([*harness.NORMS, "mvn"]))
    shape = (*draw(st.lists(SIZES, max_size=3)), draw(SIZES | st.integers(1, 150)))
    keywords = draw(_keywords(op, len(shape)))
    dtype = draw(st.sampled_from(["float32", "float16", "bfloat16"]))
    arrays = [draw(relaid(array)) for array in harness.arguments(op, shape, dtype, **keywords)]
    return Call(op, arrays, keywords, draw(st.sampled_from([0, 0, 1, 2])))


@st.composite
def backward_calls(draw):
    """With a large eps, since a tiny row's gradient is otherwise all cancellation."""
    op = draw(st.sampled_from(harness.NORMS))
    shape = (*draw(st.lists(SIZES, max_size=3)), draw(SIZES | st.integers(1, 150)))
    keywords = draw(_keywords(op, len(shape))) | {"eps": 0.5}
    keywords.pop("normalize_variance", None)  # without it, the gradient is mvn itself
    dtype = draw(st.sampled_from(["float32", "float16", "bfloat16"]))
    arrays = harness.arguments(f"{op}_backward", shape, dtype, **keywords)
    arrays = [draw(relaid(array)) for array in arrays]
    return Call(f"{op}_backward", arrays, keywords, draw(st.sampled_from([0, 0, 1, 2])))


@st.composite
def norm_specs(draw, dtypes, backward=False):
    """Calls of any size up to a few billion elements, for planners."""
    op = draw(st.sampled_from(harness.NORMS))
    inner = draw(
        st.integers(1, 5000) | st.integers(1, 2**24) | st.integers(0, 24).map(lambda p: 2**p)
    )
    outer = draw(st.lists(st.integers(1, 300), max_size=2 if inner < 2**14 else 1))
    shape = tuple(draw(st.permutations([*outer, inner])))
    keywords, dtype = draw(_keywords(op, len(shape))), draw(st.sampled_from(dtypes))
    if backward:
        op += "_backward"
        keywords.pop("normalize_variance", None)
    shapes = harness.find(op).cases[0].shapes(shape, keywords)
    return Call(op, [pk.Spec(s, dtype) for s in shapes], keywords)
