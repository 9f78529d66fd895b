"""Arrays for the complex convolution, and both of its passes between guard bands."""

import harness
import numpy as np
import pytest
from harness import Guarded
from hypothesis import strategies as st
from spectral_harness import assert_close, random

import portable_kernels as pk
from portable_kernels import dispatch
from portable_kernels.backends.arrays import host_memory
from portable_kernels.backends.arrays.operands import describe
from portable_kernels.ops.complex_conv.geometry import Form


def layer(shape, outputs, kernel, groups=1, dtype="complex64", transposed=False):
    """The input, a weight and a bias."""
    inputs = shape[-len(kernel) - 1]
    channels = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
    return (
        random(shape, dtype),
        random((*channels, *kernel), dtype, 1),
        random((outputs,), dtype, 2),
    )


def operator_for(weight, keywords):
    """A call is transposed if it has the keyword `output_padding`."""
    return harness.find(
        Form(harness.as_tuple(weight)[0].ndim - 2, "output_padding" in keywords).name
    )


def pair(array):
    return np.copy(array.real, order="K"), np.copy(array.imag, order="K")


def unlike_pair(array):
    """Whose two arrays have different strides."""
    return np.ascontiguousarray(array.real), np.asfortranarray(array.imag)


def channels_last(array):
    if array.ndim < 3:
        return array
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, -3, -1)), -1, -3)


def needs_config(device, config):
    """Skips what only another kind of device runs."""
    profile, kernel = device.profile, (config or {}).get("kernel")
    if kernel in ("serial", "winograd") and profile.is_gpu:
        pytest.skip("the serial kernel is for CPUs")
    if kernel == "matrix" and profile.compute_capability < 80:
        pytest.skip("the device has no matrix units")
    if profile.confuses_work_items and (kernel == "tiled" or (config or {}).get("lanes", 1) > 1):
        pytest.skip("PoCL miscompiles kernels with barriers")


def run_guarded(make, arrays, device, config, shift=0, arrange=np.asarray):
    """The results of the call that `make` gives for the arrays, of which each may be a pair."""
    originals = [part for array in arrays for part in harness.as_tuple(array)]
    inputs = [Guarded(part, device, shift) for part in originals]
    placed = iter(guarded.array for guarded in inputs)
    call = make(
        *((next(placed), next(placed)) if type(a) is tuple else next(placed) for a in arrays)
    )
    outputs = {}
    for key, output in call.outputs.items():
        blank = host_memory.empty(output.layout)
        blank[...] = np.nan
        outputs[key] = Guarded(arrange(blank), device)
    operands = {key: describe(key, g.array, complexes=True) for key, g in outputs.items()}
    results = dispatch.run(call._replace(outputs=operands), None, None, config)
    harness.assert_contained(inputs, outputs.values(), originals)
    return tuple(map(pk.to_numpy, results))


def verify(arrays, device, *, config=None, backward=True, shift=0, arrange=np.asarray, **settings):
    """`arrange` gives dy and the results their strides, and `shift` misaligns the inputs."""
    needs_config(device, config)
    x, weight, bias = arrays
    forward = operator_for(weight, settings)
    wanted = harness.as_tuple(forward.reference(x, weight, bias, **settings))
    place = (device, config, shift, arrange)
    found = run_guarded(lambda *a: forward.request(*a, **settings), arrays, *place)
    assert_sums_close(found, wanted)
    if not backward:
        return
    dy = tuple(arrange(random(y.shape, y.dtype.name, 3 + k)) for k, y in enumerate(found))
    arrays = (x, dy if len(dy) == 2 else dy[0], weight)
    found = run_guarded(lambda *a: forward.backward.request(*a, **settings), arrays, *place)
    assert_sums_close(found, forward.backward.reference(*arrays, **settings))


def assert_sums_close(found, wanted):
    """A lone sum may cancel, so a few are taken beside terms of the usual size."""
    for got, exact in zip(found, wanted, strict=True):
        assert got.shape == exact.shape
        floor = np.full(4, 4, got.dtype)
        assert_close(np.append(got, floor), np.append(exact, floor))


@st.composite
def layers(draw, rank=2, transposed=False):
    """Arrays and the keywords that go with them."""

    def each(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * rank))

    groups = draw(st.sampled_from([1, 1, 2, 5]))
    inputs, outputs = (draw(st.sampled_from([1, 2, 3, 7, 18, 37][: 8 - rank])) for _ in "io")
    kernel, dilation, more = each(1, 4), each(1, 3), each(0, {1: 70, 2: 13, 3: 4}[rank])
    if draw(st.booleans()):  # as Winograd's method needs it
        kernel, dilation = tuple(3 if taps > 1 else 1 for taps in kernel), (1,) * rank
    words = [] if transposed else ["same", "valid"]
    padding = draw(st.sampled_from([each(0, 4), each(0, 1), *words]))
    stride = (1,) * rank if padding == "same" or draw(st.booleans()) else each(1, 4)
    keywords = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    image = [d * (k - 1) + 1 + n for d, k, n in zip(dilation, kernel, more, strict=True)]
    if transposed:
        image = [1 + n - (-2 * p // s) for n, p, s in zip(more, padding, stride, strict=True)]
        extras = (st.integers(0, max(steps) - 1) for steps in zip(stride, dilation, strict=True))
        keywords["output_padding"] = draw(st.tuples(*extras))
    elif padding != "valid" and draw(st.booleans()):  # only its padding makes room for the kernel
        margins = dilation if padding == "same" else padding
        image = [max(n - 2 * margin, 1) for n, margin in zip(image, margins, strict=True)]
    shape = (*draw(st.sampled_from([(), (1,), (2,), (3,)])), groups * inputs, *image)
    return layer(shape, groups * outputs, kernel, groups, transposed=transposed), keywords


def any_layers():
    """Of all six forms."""
    return st.tuples(st.integers(1, 3), st.booleans()).flatmap(lambda form: layers(*form))
