"""`portable-kernels bench topopt`."""

from collections.abc import Collection, Sequence

from portable_kernels.bench.topopt_measure import Figure, TopoptBench
from portable_kernels.cli import output
from portable_kernels.device.discovery import Device


def run(device: Device, cases: Sequence[str], peers: Collection[str], as_json: bool) -> None:
    """Measures the cases, and shows their figures."""
    bench = TopoptBench(device, peers)
    figures = [f for case in output.with_progress(cases, "Timing") for f in bench.measure(case)]
    if as_json:
        results = [figure._asdict() for figure in figures]
        output.show_json({"device": str(device), "driver": device.driver, "results": results})
        return
    output.show_table(
        ["case", "shape", "figure", ">value", ">target", "result"],
        [
            [
                *(f.case, output.format_shape(f.shape), f.name, f"{f.value:.4g}", _target(f)),
                "ok" if f.is_met else "missed",
            ]
            for f in figures
        ],
    )
    output.show(f"On {device}.")


def _target(figure: Figure) -> str:
    if figure.at_least is not None:
        return f"at least {figure.at_least:g}"
    return "-" if figure.at_most is None else f"at most {figure.at_most:g}"
