"""`portable-kernels topopt --preview`: a problem's picture and size, without a solve."""

import os
from pathlib import Path

import numpy as np

from portable_kernels.cli import output
from portable_kernels.topopt import Job
from portable_kernels.topopt.io.folder import PREVIEW, make
from portable_kernels.topopt.io.preview import write_preview
from portable_kernels.topopt.optimizer.stages import FIGURES
from portable_kernels.topopt.optimizer.start import earlier_design
from portable_kernels.topopt.part.load_paths import check_loads
from portable_kernels.topopt.slabs.devices import Seat
from portable_kernels.topopt.solver import memory
from portable_kernels.topopt.solver.kernels import sizes_for


def show_preview(source: str, job: Job, seat: Seat, folder: Path, as_json: bool) -> None:
    """A load that cannot reach its supports is named after the picture that shows why."""
    problem, path, device = job.problem, folder / PREVIEW, seat.device
    slab, ranks = problem._slab, problem._slab.ranks
    needs = problem._needs(len(FIGURES.keys() & job.options))
    needed = int(ranks.max(memory.needed(slab, needs, sizes_for(device.profile))[0]))
    count, size = slab.count(~problem._void), problem.element_size
    grid = (
        f"{output.format_shape(problem.shape)} elements of {size:.4g}, of which {count:,} are in "
        "the design space"
    )
    if ranks.rank == 0:
        make(folder, "--out")
    title = problem._title or Path(source).stem
    ranks.write_files({path: lambda file: write_preview(file, problem, title, grid)})
    totals = [np.bincount(unknowns % 3, forces, 3) for unknowns, forces in problem._forces]
    forces = {
        name: np.where(abs(total) > 1e-9 * case.unit, total, 0).tolist()
        for name, total, case in zip(problem._case_names, totals, problem._cases, strict=True)
    }
    if as_json:
        report = {"problem": source, "device": str(device), "shape": list(problem.shape)}
        figures = {"element_size": size, "elements": count, "memory": needed, "forces": forces}
        figures["ranks"] = ranks.size
        output.show_json(report | figures | {"files": {"preview": str(path)}})
    else:
        where = f"{device}{f', for each of {ranks.size} ranks' * (ranks.size > 1)}"
        output.show(f"{grid}. A run needs {memory.format_size(needed)} of memory on {where}.")
        for (name, force), case in zip(forces.items(), problem._cases, strict=True):
            total, more = (
                ", ".join(f"{n:.6g}" for n in force),
                " and self-weight" * bool(case.cube_weight.any()),
            )
            output.show(f"Load case {name}: a force of ({total}){more}.")
        output.show(f"Drawn in {os.fsencode(path).decode(errors='replace')}")
    check_loads(problem)
    if "start" in job.options:
        earlier_design(problem, job.options["start"])
    memory.require(slab, needs, seat)
