"""Turns a problem file into the arguments of `optimize`, and notes what looks like a mistake."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from portable_kernels.errors import InputError
from portable_kernels.ranks import Ranks
from portable_kernels.topopt.io import schema, toml_file
from portable_kernels.topopt.io.domain import AXES, SLACK, Domain, Shape, read_domain
from portable_kernels.topopt.io.entries import problem_of
from portable_kernels.topopt.io.shapes import Shapes, read_mesh
from portable_kernels.topopt.io.toml_file import label_of, naming
from portable_kernels.topopt.optimizer.optimize import Job
from portable_kernels.topopt.optimizer.stages import FIGURES, Rules, Stage, defaults_for
from portable_kernels.topopt.slabs.devices import Seat
from portable_kernels.topopt.slabs.slab import Slab
from portable_kernels.topopt.solver import memory


def read(
    source: Path | Mapping[str, Any], shape: Shape | None, ranks: Ranks, seat: Seat | None
) -> tuple[Job, list[str]]:
    """As `read_job`."""
    name, folder = (source, source.parent) if isinstance(source, Path) else ("the problem", Path())
    with naming(name):
        file, mesh = toml_file.read(source), None
        if file.domain.mesh is not None:
            with naming("[domain]"):
                mesh = read_mesh(file.domain.mesh, folder)
        domain = read_domain(file, shape, mesh, ranks.size)
        options, notes = _options(file, domain.element_size)
    memory.check_limit(domain.shape, ranks.size)
    ranks.check_alike("problem", (domain, file.cases))
    slab = Slab(domain.shape, ranks)
    if seat is not None:
        memory.require(slab, memory.Needs(len(file.cases)), seat)
    with naming(name):
        shapes = Shapes(domain, slab, folder)
        problem = problem_of(file, shapes, mesh)
        if (start := file.optimize.start) is not None:
            options["start"] = folder / start if isinstance(start, str | Path) else start
    notes = [*domain.notes(), *shapes.notes, *notes, *_notes(file, domain)]
    return Job(problem, file.optimize.volume_fraction, options), [f"{name}: {n}" for n in notes]


def _notes(file: schema.ProblemFile, domain: Domain) -> Iterator[str]:
    margin = (1 - SLACK) * domain.element_size
    for number, load in enumerate(file.load, 1):
        for axis, (first, last) in enumerate(domain.bounds.T):
            low, high = domain.ends(load.box or schema.Box(), axis)
            if any(load.force + load.moment) and (low <= first - margin or high >= last + margin):
                yield (
                    f"{label_of('load', number, load.name)}: its box has {AXES[axis]} = "
                    f"[{low:.7g}, {high:.7g}], and the domain runs from {first:.7g} to {last:.7g}, "
                    "so the whole load acts on the part inside"
                )
    for one, other in itertools.combinations(file.cases, 2):
        if one.casefold().split() == other.casefold().split():
            yield (
                f"{one!r} and {other!r} are two load cases, which never act together; spell them "
                "alike if they are one"
            )


def _options(file: schema.ProblemFile, element_size: float) -> tuple[dict[str, Any], list[str]]:
    """The keywords for `optimize`, and notes of likely mistakes."""
    optimize, notes = file.optimize, []
    options = _given(optimize, *FIGURES)
    if options and optimize.volume_fraction is not None:
        raise InputError(f"[optimize]: give volume_fraction or {' and '.join(options)}, not both")
    if not options and optimize.volume_fraction is None:
        raise InputError(
            "[optimize]: volume_fraction is missing; it must be a number above 0 and at most 1. "
            "Version 2 takes max_stress or max_displacement in its place"
        )
    defaults = defaults_for(bool(options), optimize.print_direction is not None)
    options |= _given(optimize, "stop_change", "tol")
    options["max_iterations"] = int(optimize.iterations or defaults.max_iterations)
    options["_rules"] = Rules(stops_on_plateau=optimize.stop_change is None, keeps_loads=True)

    def changed(stage: Stage, section: schema.Parameters, label: str) -> Stage:
        length, elements = section.filter_radius, section.filter_radius_in_elements
        if length and elements:
            raise InputError(f"{label}: give filter_radius or filter_radius_in_elements, not both")
        radius = radius_in_elements(elements or stage.filter_radius, 1.0)
        if length:
            radius = radius_in_elements(length, element_size)
            notes.extend(radius_notes(f"{label}: filter_radius", length, element_size))
        return stage._replace(filter_radius=radius, **_given(section, "penalty", "move"))

    stage = changed(Stage(1, filter_radius=defaults.filter_radius), optimize, "[optimize]")
    if not file.stage:
        options |= _given(stage, "filter_radius", "penalty", "move")
        return options | {"projection": defaults.projection} | _given(optimize, "projection"), notes
    if optimize.projection:
        raise InputError("[optimize]: leave projection out, since each [[stage]] has its own beta")
    stages, last_start = {1: stage}, 0
    for number, entry in enumerate(file.stage, 1):
        label, start = label_of("stage", number, entry.name), int(entry.start)
        if start <= last_start:
            raise InputError(f"{label}: start = {start} must be after the one before, {last_start}")
        stage = changed(stage, entry, label)._replace(
            start=start, **_given(entry, "beta", "damped")
        )
        stages[start], last_start = stage, start
    return options | {"schedule": list(stages.values())}, notes


def _given(section: object, *keys: str) -> dict[str, Any]:
    return {key: getattr(section, key) for key in keys if getattr(section, key) is not None}


def radius_in_elements(length: float, element_size: float) -> float:
    """A radius below one element reaches no neighbour, just as a radius of one does."""
    return max(length / element_size, 1.0)


def radius_notes(name: str, length: float, element_size: float) -> list[str]:
    """A radius that was meant in elements, but is read as a length, mostly filters nothing."""
    if length > element_size:
        return []
    return [
        f"{name} = {length:g} is a length, and with elements of {element_size:.7g} it filters "
        f"nothing; the usual 1.5 elements would be {1.5 * element_size:.7g}"
    ]
