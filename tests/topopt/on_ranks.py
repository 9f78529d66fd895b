"""What test_topopt_ranks.py runs under mpiexec. Its arguments are a folder and some functions.

The first rank also does each job alone, and compares.
"""

import contextlib
import itertools
import os
import signal
import sys
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import meshio
import numpy as np
import pytest
import scipy
from matplotlib.image import imread
from mpi4py import MPI
from topopt_harness import cantilever, true_residual

import portable_kernels as pk
from portable_kernels import topopt
from portable_kernels.ranks import ranks_of
from portable_kernels.topopt.io.preview import write_preview
from portable_kernels.topopt.optimizer.hardening import hardened
from portable_kernels.topopt.part import analyse, surface
from portable_kernels.topopt.part.analyse import surface_for
from portable_kernels.topopt.part.solid import solid_of
from portable_kernels.topopt.part.thin import thin_members
from portable_kernels.topopt.slabs.labels import label
from portable_kernels.topopt.slabs.ranking import largest
from portable_kernels.topopt.slabs.slab import Slab
from portable_kernels.topopt.solver import grids, kernels, memory

COMM, FOLDER = MPI.COMM_WORLD, Path(sys.argv[1])
RANKS, IS_FIRST, IS_LAST = ranks_of(COMM), COMM.rank == 0, COMM.rank == COMM.size - 1
EXAMPLES = Path(__file__).parents[2] / "examples"

if hasattr(os, "sched_setaffinity"):  # or each rank's idle threads would spin on every core
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[os.getpid() % len(cores)]])


def deep(gathered=0):
    """Small grids get the hierarchy of large ones, whose coarse levels are split too."""
    return mock.patch.object(kernels, "sizes_for", return_value=grids.Sizes(150, gathered, 0))


def smooth(shape, seed, share=0.4):
    """A grey density with members and loose fragments."""
    noise = scipy.ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.2)
    return scipy.special.expit(40 * (noise - np.quantile(noise, 1 - share))).astype(np.float32)


def bracket(**optimize):
    """It has each kind of shape and of load, and its faces lie between the nodes."""
    hole = {"start": [40, 9, -1], "end": [40, 9, 13], "radius": 2.6}
    return {
        "domain": {"size": [50.6, 18, 12], "element_size": 2, "origin": [-1, 0, 0]},
        "material": {"young": 1000, "density": 1e-3},
        "optimize": optimize,
        "support": [{"box": {"x": -1}}],
        "solid": [{"cylinder": hole | {"radius": 6}}],
        "void": [{"cylinder": hole}, {"sphere": {"centre": [21, 9, 6], "radius": 3.5}}],
        "load": [
            {"case": "pin", "cylinder": hole, "force": [0, -5, 0], "moment": [0, 0, 3]},
            {"case": "wind", "sphere": {"centre": [25, 0, 6], "radius": 7}, "pressure": 0.1},
            {"gravity": [0, -2, 0]},
        ],
    }


def bridge(**optimize):
    """It can be mirrored or extruded along x."""
    return {
        "domain": {"size": [17, 8, 6], "element_size": 1},
        "optimize": {"volume_fraction": 0.4, **optimize},
        "support": [{"box": {"x": x, "y": 0}} for x in ([0, 2], [15, 17])],
        "load": [{"box": {"x": [6, 10], "y": 8, "z": [2, 4]}, "force": [0.1, -1, 0.2]}],
    }


PADDED = {
    "domain": {"size": [17.5, 6.4, 4], "element_size": 1},
    "optimize": {"volume_fraction": 0.4},
    "support": [{"box": {"x": 0}}],
    "load": [{"box": {"x": 17.5, "y": 0}, "force": [0, -1, 0]}],
    "version": 1,
}


def loaded(source, shape=None):
    """The split job, and the whole one."""
    with warnings.catch_warnings(action="ignore"):
        return topopt.load(source, shape, comm=COMM), topopt.load(source, shape)


def fields():
    """A slab's operations give the parts of what NumPy and SciPy give."""
    for seed in range(12):
        rng = np.random.default_rng(seed)
        slab = Slab(shape := (rng.integers(2 * COMM.size, 19), *rng.integers(1, 6, 2)), RANKS)
        values = rng.integers(9, size=shape).astype(np.float32)
        own, marks = slab.cut(values), values > rng.integers(8)
        for structure in (None, np.ones((3, 3, 3))):
            labels, count = label(slab, slab.cut(marks), by_nodes=structure is not None)
            wanted = scipy.ndimage.label(marks, structure)
            assert (np.array_equal(labels, slab.cut(wanted[0])), count) == (True, wanted[1])
        widest = partial(scipy.ndimage.maximum_filter, size=2 * seed + 1)
        assert np.array_equal(slab.near(widest, seed, own), slab.cut(widest(values)))
        assert np.array_equal(slab.flipped(own, 0), slab.cut(values[::-1]))
        assert np.array_equal(slab.where(slab.cut(marks)), np.argwhere(marks))
        chosen = slab.joined(largest(RANKS, own.ravel(), 3 * seed).reshape(own.shape))
        first = np.argsort(-values.ravel(), kind="stable")[: 3 * seed]
        assert np.flatnonzero(chosen).tolist() == sorted(first)


def problems():
    """Each rank makes its part of the very same problem."""
    sources = [bracket(volume_fraction=0.3, symmetry="z"), bridge(symmetry="x"), PADDED]
    sources += ["cantilever", "mbb", "bridge", "torsion"]
    jobs = [loaded(source, (13, 5, 4) if isinstance(source, str) else None) for source in sources]
    for split, whole in [*jobs, loaded(EXAMPLES / "engine_bracket.toml")]:
        own, slab = split.problem, split.problem._slab
        assert split[1:] == whole[1:]
        assert own.fixed.shape[0] == own.slab.stop - own.slab.start + 1 < own.shape[0]
        for name in ("fixed", "_solid", "_void"):
            assert np.array_equal(getattr(own, name), slab.cut(getattr(whole.problem, name)))
        nodes = slice(own.slab.start, own.slab.stop + 1)
        assert np.allclose(own.loads, whole.problem.loads[..., nodes, :, :, :], 1e-9, 1e-12)
        for faces in ("_walls", "_solid_faces"):
            ours, theirs = (getattr(p, faces).earliest() for p in (own, whole.problem))
            assert all(np.allclose(a, b, atol=1e-9) for a, b in zip(ours, theirs, strict=True))


def parts():
    """The cut, its repairs and its surface are those of one rank, cube for cube."""
    rules = [{}, {"symmetry": "xz"}, {"extrude": "x"}]
    rules += [{"print_direction": way} for way in ("+y", "-x", "+z")]
    light = bridge()
    light["load"] += [{"box": {"x": 8, "y": 3, "z": 0}, "force": [0, 0, 1e-3]}]
    sources = [*(bridge(**rule) for rule in rules), bracket(volume_fraction=0.3), light]
    for seed, source in enumerate(sources):
        own, whole = (job.problem for job in loaded(source))
        density, slab = smooth(whole.shape, seed, 0.5), own._slab
        if source is light:  # whose second load needs a strut across the ranks
            density = 0.01 + density / 100
            density[:, 6:] = density[:2] = density[-2:] = 0.98
            density[2:9, 3, 0] = 0.3
        solid = solid_of(own, slab.cut(density))
        cubes, found = slab.joined(solid.cubes), surface_for(own, solid.cubes)
        thin = thin_members(slab, solid.cubes, [slab.cut(density)])

        def ratios(cubes, slab=slab, density=density):
            return {"max_stress": slab.cut(density)[:, ::-1] * cubes * 1.05}

        hard = slab.joined(hardened(own, slab.cut(density), ratios))
        if IS_FIRST:
            assert np.array_equal(cubes, solid_of(whole, density).cubes), seed
            wanted = surface_for(whole, cubes)
            assert np.array_equal(found.triangles, wanted.triangles), seed
            assert np.allclose(found.vertices, wanted.vertices, atol=1e-6), seed
            assert np.array_equal(thin, thin_members(whole._slab, cubes, [density])), seed
            alone = partial(ratios, slab=whole._slab)
            assert np.array_equal(hard, hardened(whole, density, alone)), seed


def solves():
    """With octants, with patches, with a gathered first level, and as beams along x and y."""
    rng = np.random.default_rng(0)
    for shape, gathered in [
        ((37, 9, 6), 0),
        ((34, 13, 2), 0),
        ((9, 7, 5), 10**6),
        ((130, 1, 2), 0),
        ((8, 110, 1), 0),
    ]:
        fixed = np.zeros((*np.add(shape, 1), 3), bool)
        fixed[(slice(None), 0) if shape[1] > 99 else 0], fixed[shape[0] // 2, 1, 1, 2] = True, True
        # Rounding alone moves a beam's ten steps by one, so it gets more load cases.
        loads = rng.normal(size=(6 if max(shape) > 99 else 2, *fixed.shape))
        problem, density = topopt.Problem(shape, fixed, loads), 0.3 + 0.7 * smooth(shape, 1)
        with deep(gathered):
            ours = topopt.solve(problem, density, tol=1e-5, comm=COMM)
            again = topopt.solve(problem, density, tol=1e-5, comm=COMM, start=ours.displacement)
            assert again.iterations == 0
            if IS_FIRST:
                alone = topopt.solve(problem, density, tol=1e-5)
                assert true_residual(problem, density, ours.displacement) <= 1e-5
                assert ours.compliance == pytest.approx(alone.compliance, rel=1e-7)
                assert ours.iterations == pytest.approx(alone.iterations, rel=0.1), shape


def assert_alike(ours, density, alone):
    assert len(ours.history) == len(alone.history)
    for name in ("compliance", "volume", "max_von_mises", "max_displacement"):
        found, wanted = ([getattr(s, name) or 0 for s in r.history] for r in (ours, alone))
        assert found == pytest.approx(wanted, rel=1e-4), name
    steps = [sum(step.cg_steps for step in result.history) for result in (ours, alone)]
    assert steps[0] == pytest.approx(steps[1], rel=0.1)
    assert np.abs(density - alone.density).max() < 1e-3


def design(source, iterations=3):
    split, whole = loaded(source)
    with deep():
        options = whole.options | {"max_iterations": iterations, "tol": 1e-6}
        ours = topopt.optimize(*split[:2], **options)
        density = split.problem._slab.joined(ours.density)
        if IS_FIRST:
            assert_alike(ours, density, topopt.optimize(*whole[:2], **options))


def designs():
    design(bracket(volume_fraction=0.4, filter_radius_in_elements=7.5, symmetry="z"))
    design(bridge(symmetry="x", print_direction="-y"))
    design(bridge(print_direction="-x"))


def more_designs():
    design(bridge(extrude="x", symmetry="z"))
    design(bridge(print_direction="+z"))
    design(bridge(print_direction="+x"))
    design(PADDED)
    design(bracket(max_stress=3, max_displacement=1.5), 2)


def files():
    """Those of one rank, with a start from the folder and one from a split result."""
    split, whole = loaded(bracket(volume_fraction=0.4))
    result = topopt.optimize(*whole[:2], max_iterations=2, comm=COMM)
    assert result.density.shape == whole.problem.shape
    part = topopt.export(split.problem, result, FOLDER / "split")
    RANKS.write_files({FOLDER / "split.png": lambda f: write_preview(f, split.problem, "", "")})
    if IS_FIRST:
        alone = topopt.export(whole.problem, result, FOLDER / "split" / "split")
        for name in ("volume_fraction", "pieces", "carries_loads", "warnings"):
            assert getattr(part, name) == getattr(alone, name)
        assert part.mass == pytest.approx(alone.mass)
        assert part.cases[1].max_von_mises == pytest.approx(alone.cases[1].max_von_mises, rel=1e-4)
        ours, theirs = (meshio.read(FOLDER / f / "design.vtk") for f in ("split", "split/split"))
        for kind in ("cell_data", "point_data"):
            for name, values in getattr(theirs, kind).items():
                limit = 1e-4 * np.abs(values).max()
                assert np.allclose(getattr(ours, kind)[name], values, atol=limit), name
        with (FOLDER / "whole.png").open("wb") as file:
            write_preview(file, whole.problem, "", "")
        for pair in (("split/design", "split/split/design"), ("split", "whole")):
            ours, theirs = (imread(FOLDER / f"{name}.png") for name in pair)
            assert np.abs(ours - theirs).mean() < 1e-4
    finer = loaded(bracket(volume_fraction=0.4), (38, 13, 9))
    own = topopt.optimize(*split[:2], max_iterations=2)
    for start, whole_start in ((FOLDER / "split",) * 2, (own.density, result)):
        ours = topopt.optimize(*finer[0][:2], start=start, max_iterations=0)
        density = finer[0].problem._slab.joined(ours.density)
        if IS_FIRST:
            assert_alike(
                ours, density, topopt.optimize(*finer[1][:2], start=whole_start, max_iterations=0)
            )


def checkpoints():
    """From one rank to all, to two, and back to one. On the same ranks the bits are the same."""
    path, problem = FOLDER / "run.npz", cantilever((19, 6, 4))
    run = partial(topopt.optimize, problem, 0.4, projection=True)
    pair = COMM.Split(COMM.rank < 2)
    for count, comm, has_part in [(1, None, IS_FIRST), (2, COMM, True), (3, pair, COMM.rank < 2)]:
        if has_part:
            run(max_iterations=count, checkpoint=path, comm=comm)
        RANKS.gather(None)
    pair.Free()
    unbroken = run(max_iterations=4, comm=COMM)
    for count in (2, 4):
        resumed = run(max_iterations=count, checkpoint=FOLDER / "same.npz", comm=COMM)
    assert np.array_equal(resumed.density, unbroken.density)
    if IS_FIRST:
        ours = run(max_iterations=4, checkpoint=path)
        assert_alike(ours, ours.density, unbroken)


def failures():
    """What ends one rank ends all, and they can go on afterwards."""
    path, problem = FOLDER / "failing.npz", cantilever((16, 4, 3))

    def fail(error, step):
        if IS_LAST and step.iteration == 2:
            raise error

    def interrupt(step):
        if IS_LAST:
            os.kill(os.getpid(), signal.SIGINT)

    run = partial(topopt.optimize, problem, 0.4, comm=COMM, max_iterations=5)
    with pytest.raises(pk.DeviceError, match="^it broke" if IS_LAST else r"^on rank \d, it broke"):
        run(callback=partial(fail, pk.DeviceError("it broke")), checkpoint=path)
    assert len(run(checkpoint=path, max_iterations=0).history) == 2
    with pytest.raises(KeyboardInterrupt):
        run(callback=interrupt)
    with pytest.raises(ValueError if IS_LAST else pk.Error):  # which cannot be pickled
        run(callback=partial(fail, ValueError(lambda: 0)))
    with pytest.raises(pk.InputError, match="need the same settings"):
        run(penalty=3 + IS_LAST)
    with pytest.raises(pk.InputError, match="need the same problem"):
        topopt.solve(cantilever((16, 4, 3), young=1 + IS_LAST), 1, comm=COMM)
    with pytest.raises(pk.InputError, match="need the same problem"):
        topopt.load("mbb", (16 + IS_LAST, 4, 3), comm=COMM)
    with pytest.raises(pk.InputError, match="problem is a NoneType"):
        topopt.solve(problem if IS_FIRST else None, 1, comm=COMM)
    with pytest.raises(pk.InputError, match="density has shape"):
        topopt.solve(problem, np.ones(Slab(problem.shape, RANKS).own), comm=COMM)
    with pytest.raises(StopIteration):
        run(callback=partial(fail, StopIteration()))
    with pytest.raises(pk.InputError, match="density is 2"):
        topopt.solve(problem, 1 + IS_LAST, comm=COMM)
    with pytest.raises(pk.InputError, match="elements along x"):
        topopt.solve(cantilever((3, 4, 3)), 1, comm=COMM)
    broken = mock.patch.object(memory, "needed", side_effect=MemoryError)
    with broken if IS_LAST else contextlib.nullcontext(), pytest.raises(MemoryError):
        run()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert len(run().history) == 5


def interrupts():
    """Ctrl-C on one rank just before each of the last rounds, those of the checkpoint included."""
    run = partial(topopt.optimize, cantilever((8, 2, 2)), 0.4, max_iterations=1, tol=0.5, comm=COMM)
    with mock.patch.object(RANKS, "trade", wraps=RANKS.trade) as counted:
        run(checkpoint=FOLDER / "counted.npz")
    trade = RANKS.trade
    for last in range(counted.call_count)[-150:]:
        rounds = itertools.count()

        def interrupted(outgoing, last=last, rounds=rounds):
            if next(rounds) == last and IS_LAST:
                os.kill(os.getpid(), signal.SIGINT)
            return trade(outgoing)

        with mock.patch.object(RANKS, "trade", interrupted), pytest.raises(KeyboardInterrupt):
            run(checkpoint=FOLDER / f"{last}.npz")


def host_memory():
    """NumPy's peak from tables to files. Pictures and the first rank's surface aside."""

    def peak(comm, shape=(102, 48, 36)):
        with mock.patch("portable_kernels.topopt.io.picture.write_picture"):
            tracemalloc.start()
            job = topopt.load("bridge", shape, comm=comm)
            folder, options = (
                FOLDER / f"{comm is None}{shape[0]}",
                {"max_iterations": 1, "tol": 0.1},
            )
            result = topopt.optimize(*job[:2], **options, checkpoint=f"{folder}.npz")
            topopt.export(job.problem, result, folder)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    with mock.patch.object(surface, "_SWEEPS", 0), mock.patch.object(analyse, "_TOLERANCE", 0.1):
        peak(COMM, (17, 8, 6))  # which imports what is still missing
        others = RANKS.gather(peak(COMM))[1:]
        if IS_FIRST:
            assert max(others) < 0.45 * (alone := peak(None)), (others, alone)


for name in sys.argv[2:]:
    start = time.monotonic()
    globals()[name]()
    RANKS.gather(None)
    if IS_FIRST:
        print(f"{name} passed in {time.monotonic() - start:.1f} s", flush=True)
