"""`portable-kernels topopt`: its options. The run itself is imported only when it is wanted."""

import importlib
import os
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from portable_kernels.cli import output
from portable_kernels.cli.topopt.launcher import launched_ranks
from portable_kernels.errors import InputError

_INTERRUPTED = 130


def topopt(
    problem: Annotated[
        str,
        typer.Argument(
            help="cantilever, mbb, bridge, torsion, or a problem file.",
            metavar="PRESET-or-FILE.toml",
        ),
    ],
    out: Annotated[
        Path | None, typer.Option(help="The folder for the results.", metavar="DIR")
    ] = None,
    preview: Annotated[
        bool, typer.Option("--preview", help="Only draw the problem, and give its size.")
    ] = False,
    shape: Annotated[
        str | None, typer.Option(help="The elements along each axis.", metavar="X,Y,Z")
    ] = None,
    iterations: Annotated[
        int | None, typer.Option(min=1, help="At most so many, those before --resume included.")
    ] = None,
    volume_fraction: Annotated[
        float | None, typer.Option(help="The share of the domain that may be material.")
    ] = None,
    filter_radius: Annotated[
        float | None, typer.Option(help="In the file's unit of length; for a preset, in elements.")
    ] = None,
    penalty: Annotated[float | None, typer.Option(help="SIMP's exponent.")] = None,
    projection: Annotated[
        bool | None,
        typer.Option("--projection/--no-projection", help="Sharpen the design to solid and void."),
    ] = None,
    tol: Annotated[
        float | None, typer.Option(help="Each solve's true relative residual. Default: 1e-5.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run in --out from its checkpoint.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the run in --out.")
    ] = False,
    device: output.RunDevice = None,
    as_json: output.AsJson = False,
) -> None:
    """Find the stiffest part of a given volume, or the lightest within a stress."""
    if out is None and not preview:
        raise InputError("--out is missing; name the folder for the results")
    if resume and overwrite:
        raise InputError("--resume continues a run and --overwrite discards it; give only one")
    counts = None if shape is None else _shape(shape)
    out = Path(os.path.expanduser(out or "."))
    checkpoint = outcome = None
    try:
        with (ranks := launched_ranks()).together():
            try:
                # Without the picture's packages, a run would fail only at its end.
                importlib.import_module("portable_kernels.topopt.io.picture")
                from portable_kernels.cli.topopt import run
                from portable_kernels.cli.topopt.preview import show_preview
                from portable_kernels.topopt.io.folder import claimed
            except ImportError as error:
                raise InputError(
                    f'topopt cannot start ({error}); pip install "portable-kernels[topopt]"'
                ) from None
            ranks.check_alike("arguments", (problem, str(out), counts, preview))
            job, chosen = run.prepare(
                ranks,
                problem,
                counts,
                device,
                max_iterations=iterations,
                volume_fraction=volume_fraction,
                filter_radius=filter_radius,
                penalty=penalty,
                projection=projection,
                tol=tol,
            )
            if preview:
                show_preview(problem, job, chosen, out, as_json)
                return
            with claimed(out, resume=resume, overwrite=overwrite, ranks=ranks) as checkpoint:
                outcome = run.execute(problem, job, chosen, checkpoint)
    except KeyboardInterrupt:
        if outcome is None:  # or else it came too late to stop anything
            print(f"Interrupted. {_advice(checkpoint, overwrite)}", file=sys.stderr)
            raise typer.Exit(_INTERRUPTED) from None
    for warning in outcome.part.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    if as_json:
        output.show_json(outcome.to_json())
    else:
        outcome.show()
    outcome.raise_if_failed()


def _advice(checkpoint: Path | None, overwrite: bool) -> str:
    if checkpoint is None or not checkpoint.exists():
        return "Nothing was changed."
    instead = " in place of --overwrite" if overwrite else ""
    return f"To continue, run the same command with --resume{instead}."


def _shape(text: str) -> list[int]:
    parts = re.split(r"\s*[,xX]\s*|\s+", text.strip("()[], "))
    if len(parts) != 3 or not all(re.fullmatch(r"0*[1-9]\d{0,17}", part) for part in parts):
        raise InputError(f"--shape {text!r} must be three whole numbers above 0, as in 60,20,4")
    return [int(part) for part in parts]
