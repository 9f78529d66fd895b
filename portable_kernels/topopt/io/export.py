"""`export`: the files of an optimised design."""

import os
from pathlib import Path
from typing import Any

from portable_kernels.device.discovery import DeviceLike
from portable_kernels.errors import InputError, reporting_memory
from portable_kernels.topopt.io import formats
from portable_kernels.topopt.io.folder import RESULTS, make
from portable_kernels.topopt.optimizer.optimize import Result
from portable_kernels.topopt.part.analyse import Part, part_of
from portable_kernels.topopt.solver.problem import Problem
from portable_kernels.topopt.solver.solve import check_density, ranks_for, share_of


def export(
    problem: Problem,
    result: Result,
    folder: str | os.PathLike[str],
    *,
    device: DeviceLike = None,
    comm: Any = None,
) -> Part:
    """Writes the command's four result files, in place of any that are there, and gives the part.

    If the part's solve fails, the files are written without its fields before the error is raised.
    """
    with (ranks := ranks_for(problem, comm)).together():
        if not isinstance(result, Result):
            raise InputError(
                f"result is a {type(result).__name__}; pass what topopt.optimize returned"
            )
        if not isinstance(folder, str | os.PathLike) or "\0" in os.fsdecode(folder):
            raise InputError(f"folder={folder!r} must be the path of a folder")
        path = Path(os.fsdecode(folder))
        part = write_results(share_of(problem, ranks), result, path, path.resolve().name, device)
    if part._failure is not None:
        raise part._failure
    return part


@reporting_memory
def write_results(
    problem: Problem, result: Result, folder: Path, title: str, device: DeviceLike
) -> Part:
    """No old file goes before all the new ones are whole."""
    try:
        from portable_kernels.topopt.io.picture import write_picture
    except ImportError as error:
        raise InputError(
            f'the picture cannot be drawn ({error}); pip install "portable-kernels[topopt]"'
        ) from None
    density, ranks = check_density(result.density, problem._slab), problem._slab.ranks
    part = part_of(problem, density, device)
    compliance = sum(
        w * case.compliance for w, case in zip(problem.weights, part.cases, strict=True)
    )
    figure = f"compliance {compliance:.5g}" if part.carries_loads else "does not carry its loads"
    grid, mass = " x ".join(map(str, problem.shape)), f"mass {part.mass:.4g}, " if part.mass else ""
    caption = f"{grid} elements, {part.volume_fraction:.0%} material, {mass}{figure}"
    if ranks.rank == 0:
        make(folder, "folder")
    paths, placing = (
        {k: folder / name for k, name in RESULTS.items()},
        (problem.element_size, problem.origin),
    )
    words = problem._title or title, caption
    ranks.write_files(
        {
            paths["csv"]: lambda file: formats.write_history(file, result.history),
            paths["vtk"]: lambda file: formats.write_vtk(file, density, part, problem),
            paths["stl"]: lambda file: formats.write_stl(file, part._surface, *placing),
            paths["png"]: lambda file: write_picture(
                file, part, problem._up, result.history, *words
            ),
        }
    )
    return part
