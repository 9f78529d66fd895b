"""`portable-kernels bench`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from portable_kernels.backends.choice import device_for
from portable_kernels.bench import selection
from portable_kernels.cli import output
from portable_kernels.core.registry import cases_of, has_sycl_kernels
from portable_kernels.core.selection import among
from portable_kernels.errors import InputError

SUITES = {
    "calls": "portable_kernels.torch.bench_calls",
    "models": "portable_kernels.torch.bench_models",
    "topopt": "portable_kernels.topopt.benchmark.suite",
}
"""By the name that takes an operator's place, the modules with benchmarks of their own."""


def bench(
    ops: output.Operators = None,
    device: output.RunDevice = None,
    dtype: Annotated[
        list[str] | None,
        typer.Option(help="May be repeated. Default for --case: float32, on a GPU the halves too."),
    ] = None,
    case: Annotated[
        list[str] | None,
        typer.Option(
            help="As in 'width 4096', or 'all'. May be repeated. Default: a standard list."
        ),
    ] = None,
    peers: Annotated[
        str | None,
        typer.Option(help="The baselines to time, as in 'torch,scipy', or 'none'. Default: all."),
    ] = None,
    mib: output.Mib = None,
    backend: Annotated[
        str | None,
        typer.Option(help="opencl, cuda or sycl. Default: that of torch's tensors on the device."),
    ] = None,
    backward: output.Backward = False,
    plot: Annotated[Path | None, typer.Option(help="Draw the results into this file.")] = None,
    as_json: output.AsJson = False,
    precision: output.Precision = None,
    networks: Annotated[
        bool, typer.Option("--networks", help="Time whole networks, not their layers.")
    ] = False,
    saved: Annotated[
        list[Path] | None,
        typer.Option("--from", help="Take this JSON for --plot. May be repeated."),
    ] = None,
    startup: Annotated[
        bool, typer.Option("--startup", help="Time a new process's first call instead.")
    ] = False,
) -> None:
    """Time each operator beside the installed baselines and the device's copy bandwidth.

    `bench calls` measures small calls, where the host decides, `bench models` converted models,
    and `bench topopt` the optimiser.
    """
    drawing = _plotter(plot) if plot else None
    if saved:
        others = (ops, device, dtype, case, peers, mib, backend, backward, precision, networks)
        if not drawing or as_json or startup or any(others):
            raise InputError("--from goes with --plot FILE, and with nothing else")
        from portable_kernels.bench.measurements import load

        drawing.plot_speedups(list(map(load, sorted(set(saved)))), plot)
        return

    from portable_kernels.cli import bench_runs

    if startup:
        if any((dtype, case, mib, plot, precision, networks)):
            raise InputError("--startup goes with --device, --backend, --backward and --json")
        cases = cases_of(ops, typical=True, backward=backward)
        chosen = device_for(device, backend, has_sycl_kernels(cases))
        bench_runs.time_starts(cases, chosen, backend, as_json)
        return
    wanted = selection.peer_names()
    if peers is not None:
        wanted = [] if peers == "none" else among("--peers", peers.split(","), wanted)
    if suite := next((name for name in ops or () if name in SUITES), None):
        if ops != [suite] or any((dtype, mib, backend, backward, plot, precision, networks)):
            raise InputError(f"bench {suite} goes alone, with --device, --case, --peers and --json")
        bench_runs.time_suite(SUITES[suite], device_for(device, None), case, wanted, as_json)
        return

    from portable_kernels.bench.runner import Runner

    cases = selection.listed_cases(
        ops, case, backward=backward, networks=networks, precision=precision
    )
    chosen, size = device_for(device, backend, has_sycl_kernels(cases)), mib and mib * 2**20
    trials = selection.trials_of(cases, chosen, dtype or [], size, bool(case or networks))
    runner = Runner(chosen, backend, wanted, size)
    if not runner.is_on_tensors:
        if backward or networks:
            raise InputError(
                f"--backward and --networks time torch's tensors on {chosen}; install a torch that "
                "has this device, and on a GPU leave out --backend opencl"
            )
        trials = [trial for trial in trials if not trial.case.is_backward]
    bench_runs.time_trials(runner, trials, as_json)
    if drawing:
        drawing.plot_cases(runner.run, plot)
    if runner.run.failures or not all(result.passed for result in runner.run.results):
        raise typer.Exit(1)


def _plotter(path: Path) -> Any:
    """The module that draws, once it is known that it can: a benchmark takes minutes."""
    try:
        from portable_kernels.bench import plot
    except ImportError:
        raise InputError("--plot needs matplotlib: pip install matplotlib") from None
    if path.suffix[1:].lower() not in plot.FORMATS:
        raise InputError(f"--plot {path} must end in an image format, such as .png, .svg or .pdf")
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"--plot {path} must name a file in a folder that exists")
    return plot
