"""The prologue and the epilogue: offsets, modulation, gates, residuals, groups and quantisation."""

import harness
import ml_dtypes
import numpy as np
import pytest
from fused_harness import call, calls, verify
from harness import assert_close, random
from hypothesis import given
from hypothesis import strategies as st

import portable_kernels as pk
from portable_kernels.device.profile import stored_profiles
from portable_kernels.ops.norm import reference

FLOAT8 = ml_dtypes.float8_e4m3fn
SHARED = {"lanes": 8, "reduction": "local", "rows_per_group": 4, "vector": 4}
CONFIGS = {
    "cached": SHARED | {"cache": True},
    "reread": SHARED | {"cache": False, "batch": 2},
    "split": SHARED | {"splits": 3, "batch": 1},
    "sub-groups": {"lanes": 32, "reduction": "subgroup+local", "cache": True, "subgroup": 16},
}
ROWS, ROW, EACH = (3, 21, 203), (203,), (3, 1, 203)
IMAGES = {"weight": (12,), "bias": (12,), "groups": 3, "activation": "silu"}
FORMS = {
    "AdaLN": call("fused_norm", ROWS, weight=ROW, bias=ROW, scale=EACH, shift=EACH),
    "gate": call(
        "fused_norm", ROWS, "bfloat16", weight=ROW, gate=True, centre=False, weight_offset=1
    ),
    "each token": call("fused_norm", ROWS, weight=ROW, scale=True, shift=True),
    "batch inside": call("fused_norm", ROWS, order=(1, 0, 2), scale=EACH),
    "wide sum": call(
        "add_layer_norm", ROWS, "float16", wide=True, residual=True, weight=ROW, bias=ROW
    ),
    "groups": call("group_norm", (2, 12, 9, 20), **IMAGES),
}


@pytest.mark.parametrize(("form", "config"), harness.in_turn(FORMS, CONFIGS))
def test_both_passes(intel, form, config):
    verify(FORMS[form], intel, CONFIGS[config])
    verify(FORMS[form].backward(), intel, CONFIGS[config])


@pytest.mark.slow
@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("form", ["AdaLN", "gate", "wide sum"])
def test_each_design(best, form, config):
    config = {key: own for key, own in CONFIGS[config].items() if key != "subgroup"}
    verify(FORMS[form], best, config)
    verify(FORMS[form].backward(), best, config)


@pytest.mark.parametrize(("groups", "order"), [(3, (0, 2, 3, 1)), (1, (0, 2, 3, 1)), (12, None)])
def test_group_norm_goes_by_channels(device, groups, order):
    """So its partial gradients take far less memory than x."""
    made = call("group_norm", (2, 12, 90, 100), order=order, **IMAGES | {"groups": groups})
    verify(made, device)
    verify(made := made.backward(), device)
    plan = pk.plan(made.op, **made.arrays, **made.settings, device=device)
    assert plan.scratch_memory < made.arrays["x"].nbytes / 4


@pytest.mark.parametrize("op", ["fused_norm", "add_layer_norm", "group_norm", "rms_norm_quant"])
def test_random_calls(best, op):
    @harness.examples(15)
    @given(calls(op), st.booleans(), st.sampled_from([0, 0, 1]))
    def run(made, is_backward, shift):
        verify(
            made.backward() if is_backward and op != "rms_norm_quant" else made, best, shift=shift
        )

    run()


@pytest.mark.slow
@pytest.mark.parametrize("form", [*FORMS, "quantised"])
def test_the_very_programs_of_an_arc(disguise, form):
    device = disguise(stored_profiles()["arc-a770"])
    made = FORMS.get(form) or call("rms_norm_quant", (5, 512), "float16", weight=(512,), group=128)
    for own in [made, made.backward()] if form in FORMS else [made]:
        verify(own, device)


def test_known_answers():
    x, ones = np.float32([[1, 7], [-3, 3]]), np.float32([1, 1])
    assert_close(pk.rms_norm(x, ones, eps=0, weight_offset=1), [[0.4, 2.8], [-2, 2]])
    assert_close(pk.rms_norm(x, eps=0, weight_offset=1), [[0.2, 1.4], [-1, 1]])
    modulated = pk.layer_norm(x, 2 * ones, ones, eps=0, scale=np.float32([[1], [-1]]), shift=ones)
    assert_close(modulated, [[-1, 7], [1, 1]])
    gate = np.float32([[0, 1e30], [-1e30, np.log(3)]])
    assert_close(pk.rms_norm(x, eps=0, gate=gate), [[0, 1.4e30], [0, 0.75 * np.log(3)]])
    assert_close(pk.add_layer_norm(x, x, eps=0), ([[-1, 1], [-1, 1]], 2 * x))
    assert_close(pk.mvn(x, 0, eps=0, weight=np.float32([[2], [3]]), bias=ones), [[3, 3], [-2, -2]])
    assert_close(pk.group_norm(x.reshape(1, 4), 2, x.ravel(), eps=0), [[-1, 7, 3, 3]])


@pytest.mark.parametrize(
    ("dtype", "weight", "q", "scale"),
    [
        ("int8", [381, 1.5, 4.5, -7.5], [127, 0, 2, -2], 3),
        ("int8", [0, 0, 0, 0], [0, 0, 0, 0], 1),
        (FLOAT8, [-896, 34, 38, 2**-9 * 3], [-448, 16, 20, 2**-8], 2),
        (FLOAT8, [0, 0, 0, 0], [0, 0, 0, 0], 1 / (448 * 512)),
    ],
)
def test_quantising_rounds_ties_to_even(device, dtype, weight, q, scale):
    found, scales = pk.rms_norm_quant(
        np.ones((1, 4), "f"), np.float32(weight), dtype=dtype, eps=0, device=device
    )
    assert (found.dtype, found.astype(float).tolist()) == (dtype, [q])
    assert (scales.dtype, scales.tolist()) == (np.float32, [[np.float32(scale)]])


def test_every_float8_and_every_tie_between_two(device):
    codes = np.arange(127, dtype=np.uint8).view(FLOAT8).astype(np.float32)
    ties = (codes[1:] + codes[:-1]) / 2
    weight = np.concatenate([codes, -codes, ties, np.nextafter(ties, 0), np.nextafter(ties, 999)])
    q, _ = pk.rms_norm_quant(
        np.ones_like(weight), weight, dtype="float8_e4m3fn", eps=0, device=device
    )
    assert q.tobytes() == weight.astype(FLOAT8).tobytes()


@pytest.mark.parametrize(
    ("config", "group"),
    [("cached", None), ("reread", None), ("sub-groups", None), ("cached", 12), ("reread", 12)],
)
def test_quantising_in_each_design(intel, config, group):
    made = call("rms_norm_quant", (7, 204), "bfloat16", weight=(204,), residual=True, group=group)
    verify(made, intel, CONFIGS[config])


@pytest.mark.parametrize("group", [None, 4])
def test_a_row_that_is_not_finite_has_no_finite_scale(best, group):
    x = random((3, 8))
    x[0, 1], x[1] = np.nan, x[1] * 1e30
    _, scales = pk.rms_norm_quant(x, group=group, device=best)
    assert np.isnan(scales[0]).all()
    assert_close(scales[1:], reference.rms_norm_quant(x[1:], group=group)[1])


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_group_norm_has_the_range_of_the_others(best, order):
    x = np.ascontiguousarray(random((1, 8, 3000)).transpose(order)).transpose(order)
    x[0, :2] += 1e6
    x[0, 2:4] *= 1e30
    x[0, 4:6] = 0.1
    y = pk.group_norm(x, 4, weight := random(8, seed=1), activation="silu", device=best)
    assert_close(y, reference.group_norm(x, weight, groups=4, activation="silu"))
    assert (y.strides, np.count_nonzero(y[0, 4:6])) == (x.strides, 0)


@pytest.mark.parametrize("config", [None, CONFIGS["cached"]])
def test_a_large_mean_in_the_residual_costs_nothing_in_place(best, config):
    arrays = random((9, 203)), random((9, 203), seed=1) + np.float32(1e6)
    arrays[0][0], arrays[1][0] = 0.3, 1e6
    x, residual = (pk.to_device(array, best) for array in arrays)
    pk.add_layer_norm(x, residual, out=(x, residual), config=config)
    assert_close((x, residual), reference.add_layer_norm(*arrays))
    assert not pk.to_numpy(x)[0].any()


def test_a_float32_sum_may_leave_the_range_of_float16():
    x, residual = random((3, 40), "float16"), random((3, 40), seed=1) * 1e30
    y, total = pk.add_rms_norm(x, residual)
    assert (y.dtype, total.dtype) == (np.float16, np.float32)
    assert_close((y, total), reference.add_rms_norm(x, residual))


@pytest.mark.parametrize("shape", [(2, 0, 5), (0, 3, 5)])
def test_the_gradients_for_no_rows_are_zero(shape):
    x, scale = np.ones(shape, "f"), np.ones((shape[0] or 1, 1, 5), "f")
    _, dweight, _, dscale, *_ = harness.find("fused_norm_backward")(x, x, scale[0, 0], None, scale)
    assert (dweight.tolist(), dscale.tolist()) == ([0] * 5, (0 * scale).tolist())
    assert pk.group_norm(x, 1).shape == shape


X = np.ones((2, 6, 4), np.float32)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pk.rms_norm(X, scale=X[:, :2]), r"scale has shape \(2, 2, 4\).*not broadcast"),
        (lambda: pk.layer_norm(X[0], shift=X), "shift has shape.*not broadcast"),
        (lambda: pk.rms_norm(X, gate=X[:1]), "gate is float32 of shape.*must match x"),
        (lambda: pk.rms_norm(X, X[0], weight_offset=1), r"weight has shape.*must be \(4,\)"),
        (lambda: pk.rms_norm(X, weight_offset=np.nan), "weight_offset=nan must be a finite"),
        (lambda: pk.layer_norm(X, weight_offset=None), "weight_offset=None"),
        (lambda: pk.add_rms_norm(X, X.astype("e")), "residual is float16"),
        (lambda: pk.add_layer_norm(X, X.astype("d")), "residual is float64"),
        (lambda: pk.mvn(X, 1, weight=X[0, :, 0]), "weight has shape.*not broadcast"),
        (lambda: pk.group_norm(X, 4), "groups=4 must be a whole number that divides the 6"),
        (lambda: pk.group_norm(X, 0), "groups=0"),
        (lambda: pk.group_norm(X[0, 0], 1), r"must be \[batch, channels"),
        (lambda: pk.group_norm(X, 2, X[0, 0]), r"weight has shape.*must be \(6,\)"),
        (lambda: pk.group_norm(X, 2, activation="relu"), "activation='relu' must be 'silu'"),
        (lambda: pk.rms_norm_quant(X, dtype="int4"), "dtype='int4' must be 'int8' or"),
        (lambda: pk.rms_norm_quant(X, group=3), "group=3 must be.*divides the 4"),
        (lambda: pk.rms_norm_quant(X[..., :0]), "has no scale"),
        (lambda: pk.rms_norm_quant(X, out=(X, X, X)), "out has 3 entries"),
        (lambda: pk.rms_norm_quant(X, config={"splits": 2}), "needs splits=1"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(pk.InputError, match=message):
        make()


def test_plans_take_the_functions_own_arguments():
    x, channels = pk.Spec((2, 64, 32, 32), "float16", channels_last=True), pk.Spec(64, "float16")
    plans = [pk.plan("group_norm", x, 8, channels, activation="silu", device="arc-b580")]
    plans.append(pk.plan("rms_norm", x, gate=x, device="arc-b580"))
    plans.append(pk.plan("rms_norm_quant", x, residual=x, group=16, device="arc-b580"))
    assert [plan.op for plan in plans] == ["group_norm", "fused_norm", "rms_norm_quant"]
