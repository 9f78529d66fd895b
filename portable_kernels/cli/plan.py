"""`portable-kernels plan`."""

import json
from typing import Annotated, Any

import typer

from portable_kernels.cli import output
from portable_kernels.errors import InputError
from portable_kernels.ops import registry
from portable_kernels.ops.fem.arguments import check_grid
from portable_kernels.ops.fem.cases import FemCase
from portable_kernels.ops.roi_align.calls import check_output_size, check_rank
from portable_kernels.ops.roi_align.cases import RoiCase, specs_of
from portable_kernels.ops.spectral import calls as spectral
from portable_kernels.ops.spectral.cases import SpectralCase
from portable_kernels.ops.spectral.problem import spectrum_dtype
from portable_kernels.planning.layout import Spec


def plan(
    op: Annotated[
        str, typer.Argument(help=f"One of {', '.join(registry.OPERATORS)}.", metavar="OP")
    ],
    shape: Annotated[
        str, typer.Option(help="The shape of x, as in 4096,4096; or the cubes of a grid.")
    ],
    dtype: Annotated[
        str,
        typer.Option(help="float32, float16, bfloat16 or float64; for spectral_conv also complex."),
    ] = "float32",
    device: output.PlanDevice = None,
    axis: Annotated[
        int | None, typer.Option(help="rms_norm and layer_norm: the first normalised axis.")
    ] = None,
    axes: Annotated[
        str | None, typer.Option(help="mvn: the normalised axes, as in 2,3; by default the last.")
    ] = None,
    boxes: Annotated[
        int | None, typer.Option(min=0, help="roi_align: how many. Default: 1000.")
    ] = None,
    output_size: Annotated[
        str | None, typer.Option(help="roi_align: the bins, as in 7 or 14,7. Default: 7.")
    ] = None,
    sampling_ratio: Annotated[
        int | None, typer.Option(help="roi_align. Default: adaptive.")
    ] = None,
    mode: Annotated[str | None, typer.Option(help="roi_align: avg, max or onnx_max.")] = None,
    channels_last: Annotated[
        bool, typer.Option("--channels-last", help="roi_align: the map's layout.")
    ] = False,
    atomics: Annotated[
        bool, typer.Option("--atomics", help="element_operator: deterministic=False.")
    ] = False,
    modes: Annotated[
        str | None, typer.Option(help="spectral_conv: the weight's, as in 32,16. Default: 16 each.")
    ] = None,
    out_channels: Annotated[
        int | None, typer.Option(min=0, help="spectral_conv. Default: as many as x has.")
    ] = None,
    output_shape: Annotated[
        str | None, typer.Option(help="spectral_conv: the result's grid. Default: that of x.")
    ] = None,
    shared: Annotated[
        bool, typer.Option("--shared", help="spectral_conv: one matrix for all modes.")
    ] = False,
    config: Annotated[
        str | None, typer.Option(help="Entries to override, as JSON: '{\"lanes\": 64}'.")
    ] = None,
    backward: output.Backward = False,
    as_json: output.AsJson = False,
) -> None:
    """Show how one call would run, and why."""
    case = registry.cases_of([op], typical=False, backward=backward)[0]
    family = case.forward_op
    if (axis is not None and family not in ("rms_norm", "layer_norm")) or (
        axes is not None and family != "mvn"
    ):
        raise InputError("--axis is for rms_norm and layer_norm, and --axes for mvn")
    keywords: dict[str, Any] = {} if axis is None else {"axis": axis}
    if family == "mvn":
        keywords["axes"] = _numbers("--axes", "-1" if axes is None else axes)
    if atomics and (family != "element_operator" or backward):
        raise InputError("--atomics is for the product of element_operator")
    is_spectral = isinstance(case, SpectralCase)
    if not is_spectral and (shared or (modes, out_channels, output_shape) != (None,) * 3):
        raise InputError(
            "--modes, --out-channels, --output-shape and --shared are for spectral_conv"
        )
    x = _numbers("--shape", shape)
    if isinstance(case, RoiCase):
        keywords = _roi_keywords(output_size, sampling_ratio, mode, case.is_backward)
        check_rank("--shape", x)
        shapes = case.shapes(x, {**keywords, "boxes": 1000 if boxes is None else boxes})
        specs = specs_of(shapes, dtype, channels_last)
    elif channels_last or (boxes, output_size, sampling_ratio, mode) != (None,) * 4:
        raise InputError(
            "--boxes, --output-size, --sampling-ratio, --mode and --channels-last are for roi_align"
        )
    elif is_spectral:
        sizes = (modes or "16", out_channels, output_shape)
        specs, keywords = _spectral(Spec(x, dtype), *sizes, shared, case.is_backward)
    elif isinstance(case, FemCase):
        keywords = {"deterministic": False} if atomics else {}
        specs = case.specs_on(check_grid(x), dtype)
    else:
        specs = [Spec(own, dtype) for own in case.shapes(x, keywords)]
    made = registry.plan(case.op, *specs, **keywords, device=device, config=_mapping(config))
    if as_json:
        output.show_json(made.to_dict())
        return
    output.show(f"{case.op} of {output.format_shape(x)} {dtype} on {made.device} ({made.origin})")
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


def _roi_keywords(
    size: str | None, ratio: int | None, mode: str | None, is_backward: bool
) -> dict[str, Any]:
    bins = _numbers("--output-size", "7" if size is None else size)
    keywords = {"output_size": check_output_size(bins[0] if len(bins) == 1 else bins)}
    if is_backward and mode not in (None, "avg"):
        raise InputError(f"--mode {mode} has no backward pass; only avg has")
    return (
        keywords
        | {"sampling_ratio": ratio or -1}
        | ({} if is_backward else {"mode": mode or "avg"})
    )


def _spectral(
    x: Spec, modes: str, outputs: int | None, grid: str | None, shared: bool, is_backward: bool
) -> tuple[list[Spec], dict[str, Any]]:
    rank = spectral.check_rank("--shape", x.shape)

    def sizes(option: str, text: str) -> tuple[int, ...]:
        numbers = _numbers(option, text)
        return spectral.check_sizes(option, numbers[0] if len(numbers) == 1 else numbers, rank)

    counts = sizes("--modes", modes)
    shape = x.shape[2:] if grid is None else sizes("--output-shape", grid)
    channels = (x.shape[1], x.shape[1] if outputs is None else outputs)
    weight = Spec(channels if shared else channels + counts, spectrum_dtype(x.dtype.name))
    if is_backward:
        return [x, Spec((x.shape[0], channels[1], *shape), x.dtype), weight], {"modes": counts}
    return [x, weight], {"modes": counts, "output_shape": shape}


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
