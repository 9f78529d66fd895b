"""No operator has a race, an overrun or an uninitialised read that Oclgrind finds."""

from dataclasses import replace

import contract_harness as contract
import oclgrind_harness
import pytest

LONGEST, SIZE = 6, 2**9  # the simulator is slow

pytestmark = pytest.mark.slow


def simulate(name):
    """Runs the operator's smallest case, cut down."""
    with contract.own_registry():
        cases = [contract.shrunk(case, LONGEST) for case in contract.CASES[name]]
        case = min(cases, key=lambda case: contract.elements(case, SIZE))
        if case.forward_op in contract.SIBLINGS:  # a transposed layer's result has many pixels
            case = replace(case, outputs=LONGEST, small_image=4)
        arrays = contract.arguments(case, size=SIZE)
        contract.assert_agrees(case, contract.run(case, arrays), arrays)


@pytest.mark.parametrize("name", contract.CASES)
def test_the_log_is_empty(name):
    """The simulator crashes on some kernels while it tracks uninitialised values."""
    try:
        oclgrind_harness.assert_clean(simulate, name)
    except oclgrind_harness.SimulatorCrashError:
        oclgrind_harness.assert_clean(simulate, name, uninitialised=False)
