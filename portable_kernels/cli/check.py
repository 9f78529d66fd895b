"""`portable-kernels check`."""

from typing import Annotated

import typer

from portable_kernels.backends.choice import device_for
from portable_kernels.bench.check import check_case, supported_dtypes
from portable_kernels.cli import output
from portable_kernels.ops.registry import cases_of, has_sycl_kernels


def check(
    ops: output.Operators = None,
    device: output.RunDevice = None,
    backend: Annotated[str | None, typer.Option(help="The backend: opencl, sycl or cuda.")] = None,
    backward: output.Backward = False,
    as_json: output.AsJson = False,
) -> None:
    """Run each operator against its NumPy reference, in every dtype that the device has."""
    cases = cases_of(ops, typical=True, backward=backward)
    chosen = device_for(device, backend, has_sycl_kernels(cases))
    work = [(c, dtype) for c in cases for dtype in supported_dtypes(chosen) if dtype in c.dtypes]
    outcomes = [
        check_case(case, dtype, chosen, backend)
        for case, dtype in output.with_progress(work, "Building and checking")
    ]
    failed = [outcome for outcome in outcomes if not outcome.passed]
    if as_json:
        results = [outcome._asdict() for outcome in outcomes]
        output.show_json({"device": str(chosen), "passed": not failed, "results": results})
    else:
        output.show_table(
            ["operator", "shape", "dtype", ">error", ">limit", ">time", "result"],
            [
                [
                    o.op,
                    output.format_shape(o.shape),
                    o.dtype,
                    "-" if o.error is None else f"{o.error:.1e}",
                    f"{o.tolerance:.0e}",
                    output.format_seconds(o.seconds),
                    "pass" if o.passed else "FAIL",
                ]
                for o in outcomes
            ],
        )
        for fault in dict.fromkeys(outcome.fault for outcome in failed if outcome.fault):
            output.show(fault)
        output.show(f"{len(outcomes) - len(failed)} of {len(outcomes)} checks pass on {chosen}.")
    if failed:
        raise typer.Exit(1)
