"""`portable-kernels plan`."""

import json
from typing import Annotated, Any

import typer

from portable_kernels.cli import output
from portable_kernels.errors import InputError
from portable_kernels.ops import registry
from portable_kernels.planning.layout import Spec


def plan(
    op: Annotated[
        str, typer.Argument(help=f"One of {', '.join(registry.OPERATORS)}.", metavar="OP")
    ],
    shape: Annotated[str, typer.Option(help="The shape of x, as in 4096,4096.")],
    dtype: Annotated[str, typer.Option(help="float32, float16, bfloat16 or float64.")] = "float32",
    device: output.PlanDevice = None,
    axis: Annotated[
        int | None, typer.Option(help="rms_norm and layer_norm: the first normalised axis.")
    ] = None,
    axes: Annotated[
        str | None, typer.Option(help="mvn: the normalised axes, as in 2,3; by default the last.")
    ] = None,
    config: Annotated[
        str | None, typer.Option(help="Entries to override, as JSON: '{\"lanes\": 64}'.")
    ] = None,
    backward: output.Backward = False,
    as_json: output.AsJson = False,
) -> None:
    """Show how one call would run, and why."""
    case = registry.cases_of([op], typical=False, backward=backward)[0]
    family = case.forward_op
    if (axis is not None and family in ("mvn", "add_rms_norm")) or (
        axes is not None and family != "mvn"
    ):
        raise InputError("--axis is for rms_norm and layer_norm, and --axes for mvn")
    keywords: dict[str, Any] = {} if axis is None else {"axis": axis}
    if family == "mvn":
        keywords["axes"] = _numbers("--axes", "-1" if axes is None else axes)
    shapes = case.shapes(_numbers("--shape", shape), keywords)
    specs = [Spec(sizes, dtype) for sizes in shapes]
    made = registry.plan(case.op, *specs, **keywords, device=device, config=_mapping(config))
    if as_json:
        output.show_json(made.to_dict())
        return
    output.show(
        f"{case.op} of {output.format_shape(shapes[0])} {dtype} on {made.device} ({made.origin})"
    )
    output.show(made.reason)
    output.show_table(["config", "value"], made.config.items())
    output.show_table(
        ["kernel", ">global size", ">local size", ">local memory"],
        [
            [
                launch.kernel,
                output.format_shape(launch.global_size),
                output.format_shape(launch.local_size),
                output.format_bytes(launch.local_memory),
            ]
            for launch in made.launches
        ],
    )
    if made.scratch_memory:
        output.show(f"Temporary memory: {output.format_bytes(made.scratch_memory)}")


def _numbers(option: str, text: str) -> tuple[int, ...]:
    try:
        return tuple(
            int(part) for part in text.strip("()[], ").lower().replace("x", ",").split(",")
        )
    except ValueError:
        raise InputError(f"{option} {text!r} must be whole numbers with commas between") from None


def _mapping(text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise InputError(
            f'--config {text!r} must be JSON such as {{"lanes": 64}}: {error}'
        ) from None
