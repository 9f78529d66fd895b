"""The entry point: it turns expected errors into a short message and an exit status."""

import argparse
import sys
from pathlib import Path
from typing import Annotated

import typer

from portable_kernels.cli import output, plan, user_files
from portable_kernels.cli.bench import bench
from portable_kernels.cli.check import check, with_report_file
from portable_kernels.cli.info import info
from portable_kernels.cli.topopt.command import topopt
from portable_kernels.cli.topopt.launcher import launched_ranks
from portable_kernels.cli.tune import tune
from portable_kernels.errors import Error, InputError

_FAILED, _BAD_INPUT = 1, 2


def _app() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_options)
    for command in (info, plan.command(), check, bench, tune, topopt):
        app.command()(command)
    return app


def _options(
    load: Annotated[
        list[Path] | None,
        typer.Option(help="Run this Python file first, for its operators. May be repeated."),
    ] = None,
) -> None:
    """Fast, exact kernels for any OpenCL device."""


def _load_operators() -> None:
    """Runs the files of --load. This comes before typer, as the operators add options to `plan`."""
    parser = argparse.ArgumentParser("portable-kernels", add_help=False, allow_abbrev=False)
    parser.add_argument("--load", type=Path, action="append", default=[])
    for path in parser.parse_known_args()[0].load:
        user_files.load(path)


def main() -> None:
    """Runs the command in `sys.argv`, and exits."""
    output.escape_unprintable()
    try:
        if sys.argv[1:2] == ["topopt"]:
            launched_ranks()
        _load_operators()
        _app()(with_report_file(sys.argv[1:]), prog_name="portable-kernels")
    except (Error, OSError, MemoryError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(_BAD_INPUT if isinstance(error, InputError) else _FAILED)
