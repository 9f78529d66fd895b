"""The harness must be able to fail."""

import harness
import numpy as np
import pytest

import portable_kernels as pk
from portable_kernels.accuracy import error


def test_nan_and_wrong_shapes_never_pass():
    ones = np.ones(3)
    assert error(ones, ones) == 0
    assert error(np.array([1, np.nan, 1]), ones) == np.inf
    assert error((ones, np.full(3, np.nan)), (ones, ones)) == np.inf
    assert error(np.ones((1, 3)), ones) == np.inf


def _unwritten(x, out, config):
    pk.rms_norm(x[:1], out=out[:1])
    return out


def _overrun(x, out, config):
    longer = type(out)(out.queue, (3, 16), out.dtype, data=out.base_data, offset=out.offset)
    pk.rms_norm(x[:1], out=longer[2:])
    return pk.rms_norm(x, out=out)


def _overrun_of_both(x, out, config):
    """It writes NaN, from beyond the input."""
    longer = [
        type(a)(a.queue, (3, 16), a.dtype, data=a.base_data, offset=a.offset) for a in (x, out)
    ]
    pk.rms_norm(longer[0], out=longer[1])
    return out


def _changes_input(x, out, config):
    pk.rms_norm(x, out=out)
    pk.rms_norm(x, out=x)
    return out


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (_unwritten, "error is inf"),
        (_overrun, "out of bounds"),
        (_overrun_of_both, "out of bounds"),
        (_changes_input, "was changed"),
    ],
)
def test_planted_faults_are_found(faulty, message, best, monkeypatch):
    monkeypatch.setattr(harness.find("rms_norm"), "function", faulty)
    with pytest.raises(AssertionError, match=message):
        harness.verify("rms_norm", [harness.random((2, 16))], best)


def test_ci_forbids_skips(monkeypatch):
    monkeypatch.setenv("PORTABLE_KERNELS_REQUIRE_TOOLS", "1")
    with pytest.raises(pytest.fail.Exception, match="no-such-tool"):
        harness.find_tool("no-such-tool")
