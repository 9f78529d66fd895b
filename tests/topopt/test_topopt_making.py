"""Symmetry, extrusion and printing, as the STL shows them; thin members; and refining a run."""

import re
from functools import cache

import harness
import numpy as np
import pytest
from fem_harness import nodal
from hypothesis import given, settings
from hypothesis import strategies as st
from topopt_harness import cantilever, stl_of

import portable_kernels as pk
from portable_kernels import topopt
from portable_kernels.topopt.part.solid import solid_of

spatial, ndimage = harness.need("scipy.spatial"), harness.need("scipy.ndimage")
harness.need("trimesh")
harness.need("matplotlib")


def lopsided(**optimize):
    """Its load, its hole and its boss all lie off the centre."""
    boss = {"start": [28, 12, 0], "end": [28, 12, 11], "radius": 3.6}
    return topopt.load(
        {
            "domain": {"size": [34, 18, 11], "origin": [0, 0, 0], "element_size": 1},
            "optimize": {"volume_fraction": 0.35, "iterations": 70, "projection": True} | optimize,
            "support": [{"box": {"x": 0}}],
            "load": [{"cylinder": boss | {"radius": 1.6, "end": [28, 12, 4]}, "force": [0, -9, 2]}],
            "solid": [{"cylinder": boss}],
            "void": [{"cylinder": boss | {"radius": 1.6}}],
        }
    )


def part_of(job):
    problem, volume, options = job
    part = topopt.analyse(problem, topopt.optimize(problem, volume, **options).density)
    mesh = stl_of(problem, part)
    assert (mesh.is_volume, part.carries_loads, part.pieces) == (True, True, 1)
    assert part.volume_fraction == pytest.approx(volume, rel=0.01)
    return part, mesh


@cache
def free_part():
    return part_of(lopsided())


def hanging(cubes, direction):
    """The cubes with nothing below them or diagonally below them."""
    layers = np.moveaxis(cubes, "xyz".index(direction[1]), 0)[:: int(direction[0] + "1")]
    below = np.pad(layers[:-1], [(0, 0), (1, 1), (1, 1)])
    held = below[:, 2:, 1:-1] | below[:, :-2, 1:-1] | below[:, 1:-1, 2:] | below[:, 1:-1, :-2]
    return np.count_nonzero(layers[1:] & ~layers[:-1] & ~held)


@pytest.mark.slow
def test_a_symmetric_part_is_its_own_mirror_image():
    with pytest.warns(UserWarning, match="mirrored or extruded too"):
        points = part_of(lopsided(symmetry="yz"))[1].vertices
    for mirror in ([1, -1, 1], [1, 1, -1]):
        images = (points - [0, 9, 5.5]) * mirror + [0, 9, 5.5]
        assert spatial.KDTree(points).query(images)[0].max() < 1e-4


@pytest.mark.slow
def test_an_extruded_part_has_only_walls_and_two_caps():
    mesh = part_of(lopsided(extrude="z"))[1]
    is_cap = np.isin(mesh.triangles[..., 2].mean(axis=1).round(4), (0, 11))
    assert abs(mesh.face_normals[~is_cap, 2]).max() < 1e-4
    assert mesh.area_faces[is_cap].sum() / 2 * 11 == pytest.approx(mesh.volume)


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["+z", "-z", "+x", "-y"])
def test_a_printed_part_has_no_overhang(direction):
    def overhang(mesh):
        up = int(direction[0] + "1") * np.eye(3)["xyz".index(direction[1])]
        heights, centres = mesh.triangles_center @ up, mesh.triangles_center
        is_free = (heights > heights.min() + 0.01) & (np.hypot(*(centres[:, :2] - [28, 12]).T) > 2)
        hangs = is_free & (-mesh.face_normals @ up > np.sin(np.radians(46)))
        return mesh.area_faces[hangs].sum() / mesh.area

    part, mesh = part_of(lopsided(print_direction=direction))
    free, its_mesh = free_part()
    assert overhang(mesh) <= part.overhang + 1e-4
    assert overhang(mesh) < 0.01 < 0.02 < overhang(its_mesh)
    assert part.cases[0].compliance < 1.5 * free.cases[0].compliance
    if not any("overhang" in warning for warning in part.warnings):
        assert hanging(part._solid.cubes, direction) == 0


def test_a_kept_face_that_overhangs_is_named():
    void, solid = np.zeros((2, 12, 9, 3), bool)
    solid[2:10, 6], void[3:9, 3:6] = True, True
    problem = cantilever(void.shape, solid=solid, void=void, print_direction="+y")
    part = topopt.analyse(problem, topopt.optimize(problem, 0.6, max_iterations=3).density)
    assert "faces that must be kept overhang, as at (4.5, 6.5, 0.5)" in part.warnings[-1]
    assert (hanging(part._solid.cubes, "+y"), part.overhang > 0.01) == (4 * 3, True)


@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from(["+y", "-y", "-z"]), st.sampled_from([None, "z"]))
def test_any_grey_design_is_cut_to_the_rules(seed, direction, other):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(12, 7, 5)), 1.2)
    density = 1 / (1 + np.exp(-noise / noise.std() * 4))
    problem = cantilever(density.shape, symmetry="x", extrude=other, print_direction=direction)
    cubes = solid_of(problem, density).cubes
    assert hanging(cubes, direction) == 0
    assert np.array_equal(cubes, cubes[::-1])
    assert other is None or (cubes == cubes[..., :1]).all()
    assert cubes.sum() == pytest.approx(density.sum(), rel=0.3)


def test_rules_that_cannot_hold_are_refused():
    solid, void = np.zeros((2, 8, 6, 4), bool)
    solid[4, 0, 0], void[4, 0, 3] = True, True
    with pytest.raises(pk.InputError, match=r"extrude would put a void .* at \(4.5, 0.5, 0.5"):
        cantilever(void.shape, solid=solid, void=void, extrude="z")
    void[:] = False
    void[1:, :5] = True
    fixed, loads = np.zeros(nodal(void.shape), bool), np.zeros(nodal(void.shape))
    fixed[0], loads[-1, -1] = True, 1
    with pytest.raises(pk.InputError, match="no part can be printed in this print_direction"):
        topopt.optimize(
            topopt.Problem(void.shape, fixed, loads, void=void, print_direction="y"), 0.1
        )


def test_a_thin_member_is_named_if_it_carries_load():
    problem, cubes = cantilever((16, 6, 4), origin=(100, 0, 0)), np.zeros((16, 6, 4))
    cubes[:, :3], cubes[3, 3:, 1] = 1, 1
    assert topopt.analyse(problem, cubes).warnings == []
    cubes[6:11, 1:] = 0
    assert re.match(
        r".*two elements thick .* at \(10[789]\.5, 0\.5, ",
        topopt.analyse(problem, cubes).warnings[0],
    )


@pytest.mark.slow
def test_a_run_starts_from_a_coarser_one(tmp_path):
    def job(size, **more):
        return topopt.load(
            {
                "domain": {"size": [32, 16, 4], "origin": [-9, 50, 0], "element_size": size},
                "optimize": {"volume_fraction": 0.4, "projection": True} | more,
                "support": [{"box": {"x": -9}}],
                "load": [{"box": {"x": 23, "y": 50}, "force": [0, -1, 0]}],
            }
        )

    def run(job):
        return topopt.optimize(job.problem, job.volume_fraction, **job.options)

    coarse = run(job(2))
    topopt.export(job(2).problem, coarse, tmp_path)
    first = run(job(1, start=str(tmp_path), iterations=3))
    assert np.mean(abs(first.density[::2, ::2, ::2] - coarse.density)) < 0.12
    assert first.history[0].compliance < 0.4 * run(job(1, iterations=1)).history[0].compliance
    assert first.history == run(job(1, start=coarse.density, iterations=3)).history
    with pytest.raises(pk.InputError, match="name the folder of an earlier run"):
        run(job(1, start="nowhere"))
    with pytest.raises(pk.InputError, match="covers less than half of this domain"):
        topopt.optimize(cantilever((32, 16, 4)), 0.4, start=tmp_path)
