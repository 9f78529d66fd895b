"""Version 2 of the problem file: meshes, shapes and loads, and the true faces in the STL."""

import json
import re

import harness
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from topopt_harness import is_inside, stl_of

import portable_kernels as pk
from portable_kernels import topopt
from portable_kernels.topopt.geometry import meshes
from portable_kernels.topopt.geometry.voxels import NUDGE, voxelise

trimesh = harness.need("trimesh")
harness.need("matplotlib")

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RING = """\
version = 2
title = "A ring"
[domain]
mesh = "ring.stl"
element_size = 2
[material]
young = 70000
[optimize]
volume_fraction = 0.5
[[support]]
name = "bore"
cylinder = { start = [100, -50, 7], end = [100, -50, 18], radius = 8 }
[[load]]
name = "rim"
sphere = { centre = [120, -50, 12], radius = 4 }
force = [0, -100, 0]
"""


def ring():
    return trimesh.creation.annulus(8, 20.3, 11, 96).apply_translation([100, -50, 12.5])


@pytest.fixture
def file(tmp_path):
    def file(old="", new="", *, more="", mesh=None):
        assert old in RING
        (ring() if mesh is None else mesh).export(tmp_path / "ring.stl")
        (tmp_path / "ring.toml").write_text(RING.replace(old, new) + more)
        return tmp_path / "ring.toml"

    return file


def block(**tables):
    return {
        "domain": {"size": [40, 20, 12], "element_size": 2},
        "optimize": {"volume_fraction": 1},
        "support": [{"box": {"x": 0}}],
        "load": [{"box": {"x": 40}, "force": [0, -1, 0]}],
    } | tables


def places(problem, mask, offset=0.0):
    return problem.origin + (np.argwhere(mask) + offset) * problem.element_size


@settings(max_examples=15)
@given(st.integers(0, 999))
def test_voxels_agree_with_solid_angles(seed):
    """Two bodies overlap and leave the grid. Some triangles are flipped, or a whole body."""
    rng = np.random.default_rng(seed)
    bodies = [trimesh.convex.convex_hull(rng.uniform(-2, 9, (30, 3)) * 0.7 + k) for k in (0, 3)]
    points = np.argwhere(np.ones((8, 7, 9))) + NUDGE
    triangles = np.concatenate([body.triangles for body in bodies])
    if seed % 2:
        triangles[-len(bodies[1].faces) :] = bodies[1].triangles[:, ::-1]
    triangles[::7] = triangles[::7, ::-1]
    voxels = voxelise(meshes.checked(triangles), (8, 7, 9))
    wanted = is_inside(bodies[0], points) | is_inside(bodies[1], points)
    assert np.array_equal(voxels.inside.ravel(), wanted)
    assert voxels.dissent == 0


def test_a_cavity_stays_empty_and_bodies_that_touch_are_one():
    outer, inner = (trimesh.creation.box(bounds=[[k] * 3, [9 - k] * 3]) for k in (0.5, 3.5))
    beside = trimesh.creation.box(bounds=[[8.5, 0.5, 0.5], [11.5, 8.5, 8.5]])
    triangles = np.concatenate([outer.triangles, inner.triangles[:, ::-1], beside.triangles])
    wanted = np.zeros((13, 10, 10), bool)
    wanted[1:12, 1:9, 1:9], wanted[4:6, 4:6, 4:6] = True, False
    assert np.array_equal(voxelise(meshes.checked(triangles), wanted.shape).inside, wanted)


def saved_as(name):
    mesh = ring()
    text = mesh.export(file_type="stl_ascii")
    if name in ("obj", "ply", "3mf"):
        data = mesh.export(file_type=name)
        return name, data.encode() if isinstance(data, str) else data
    if name == "upper case text":
        return "STL", text.upper().replace("\n", "\r\n").encode()
    if name == "text with a Latin name":
        return "stl", text.replace("solid", "solid Träger", 1).encode("cp1252")
    if name == "binary that says solid":
        return "stl", b"solid" + mesh.export(file_type="stl")[5:]
    faces = {"inside out": mesh.faces[:, ::-1], "twice": np.tile(mesh.faces, (2, 1))}[name]
    return "stl", trimesh.Trimesh(mesh.vertices, faces, process=False).export(file_type="stl")


@pytest.mark.parametrize(
    "name",
    [
        "obj",
        "ply",
        "3mf",
        "upper case text",
        "text with a Latin name",
        "binary that says solid",
        "inside out",
        "twice",
    ],
)
def test_a_mesh_as_programs_save_it(file, tmp_path, name):
    plain, (suffix, data) = topopt.load(file()).problem, saved_as(name)
    path = file("ring.stl", f"Part 1.{suffix}")
    (tmp_path / f"Part 1.{suffix}").write_bytes(data)
    problem = topopt.load(path).problem
    assert problem.origin == pytest.approx(plain.origin, abs=1e-4)
    for array in ("void", "fixed", "loads"):
        assert np.array_equal(getattr(problem, array), getattr(plain, array))


def test_small_gaps_are_bridged_and_a_large_one_is_refused(file):
    plain, mesh = topopt.load(file()).problem, ring()
    mesh.update_faces(np.arange(len(mesh.faces)) % 61 > 0)
    with pytest.warns(UserWarning, match=r"\[domain\]: its mesh is not closed"):
        assert np.array_equal(topopt.load(file(mesh=mesh)).problem.void, plain.void)
    mesh.update_faces(mesh.face_normals[:, 2] < 0.5)
    with pytest.raises(pk.InputError, match=r"\[domain\]: its mesh is too open to have an inside"):
        topopt.load(file(mesh=mesh))


@pytest.mark.parametrize("scale", [1e-3, 1 / 25.4, 1e3])
def test_a_mesh_in_another_unit(file, scale):
    with pytest.raises(pk.InputError, match="may be in another unit"):
        topopt.load(file(mesh=ring().apply_scale(scale)))


@pytest.mark.parametrize("data", [b"", b"solid a\nendsolid a\n", b"\x00\xff" * 99, "cut"])
def test_a_damaged_mesh(file, tmp_path, data):
    path, stl = file(), tmp_path / "ring.stl"
    stl.write_bytes(stl.read_bytes()[:-99] if data == "cut" else data)
    with pytest.raises(pk.InputError, match=r"\[domain\]: mesh = 'ring.stl': it .*export"):
        topopt.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 2", "version = 1", "title needs version = 2"),
        ("ring.stl", "rign.stl", "did you mean 'ring.stl'?"),
        ("ring.stl", "ring.step", "must be an STL, OBJ, PLY or 3MF file"),
        ('"ring.stl"', "3", "mesh = 3 must be the name of a file"),
        ("[domain]", "[domain]\norigin = [0, 0, 0]", "a mesh has its own size and origin"),
        ("centre", "center", "('rim'), sphere: unknown key 'center'; did you mean 'centre'?"),
        (", radius = 8", "", "('bore'), cylinder: radius is missing"),
        ("-50, 18]", "-50, 7]", "('bore'): its cylinder has the same start and end"),
        ("[120, -50, 12]", "[0.12, -0.05, 0.012]", "same unit and origin"),
        ("radius = 8", "radius = 4", "('bore'): it lies wholly inside a [[void]], or outside"),
        ('name = "rim"', "box = {}", "[[load]] 1: it has a box and a sphere"),
        ("force = [0, -100, 0]", "gravity = [0, 0, -9810]", "give [material] a density"),
        ("[optimize]", "[optimize]\nmax_stress = 9", "volume_fraction or max_stress, not both"),
        ("[optimize]", '[optimize]\nextrude = "xy"', 'extrude = \'xy\' must be "x", "y" or "z"'),
        ("[optimize]", '[optimize]\nsymmetry = "z"\nprint_direction = "-z"', "leave that axis"),
        (
            "force = [0, -100, 0]",
            "weight = 2\nforce = [0, 1, 0]\n[[load]]\nbox = {}\nforce = [1, 0, 0]\nweight = 3",
            "[[load]] 2: weight = 3, but another load gives its case 2",
        ),
    ],
)
def test_a_mistake_is_named(file, old, new, message):
    with pytest.raises(pk.InputError, match=r"ring\.toml: .*" + re.escape(message)):
        topopt.load(file(old, new))


def test_a_bolt_holds_the_whole_wall_of_its_hole(file):
    problem = topopt.load(file()).problem
    x, y, z = (places(problem, problem.fixed.all(axis=-1)) - [100, -50, 0]).T
    assert np.abs(np.hypot(x, y) - 8).max() < 1.5
    assert len(set(z)) == problem.shape[2] + 1
    assert np.diff(np.sort(np.arctan2(y, x))).max() < 0.3


@pytest.mark.parametrize("far", [0, 3e6])
def test_kept_faces_lie_on_the_true_surface(far):
    """A boss has a slanted hole, in a block that is no whole number of elements."""
    origin, axis = np.array([far, -7, 3]), np.array([2, 3, 20]) / np.sqrt(413)
    centre, size = origin + np.array([20.3, 10.1, 6]), np.array([41.3, 20.7, 12.6])
    ends = {"start": centre - 20 * axis, "end": centre + 20 * axis}
    problem = topopt.load(
        block(
            domain={"size": size, "origin": origin, "element_size": 1.5},
            support=[{"box": {"x": far}}],
            load=[{"box": {"x": far + 41.3}, "force": [0, -1, 0]}],
            solid=[{"cylinder": ends | {"radius": 8}}],
            void=[{"cylinder": ends | {"radius": 5}}],
        )
    ).problem
    mesh = stl_of(problem, topopt.analyse(problem, 1))
    assert (mesh.is_volume, mesh.euler_number) == (True, 0)
    assert mesh.bounds == pytest.approx(np.array([origin, origin + size]), abs=0.01)
    radii = np.linalg.norm(np.cross(mesh.vertices - centre, axis), axis=1)
    is_wall = (radii < 7) & (abs(mesh.vertices[:, 2] - 9.3) < 6.2)
    assert is_wall.sum() > 150
    assert abs(radii[is_wall] - 5).max() < 0.15
    assert radii.min() > 4.85
    mesh.apply_translation(-origin)
    assert mesh.volume == pytest.approx(size.prod() - 25 * np.pi * 12.6 / axis[2], rel=0.004)


def test_a_mesh_file_selects_what_the_same_box_does(tmp_path):
    def problem(shape):
        pad, boss = shape([30, 20, 2], [36, 21, 8]), shape([20, 4, 0], [32, 16, 12])
        loads = [pad | {"force": [1, 0, 0]}, pad | {"pressure": 2}]
        regions = {"solid": [boss], "void": [shape([24, 8, -1], [28, 12, 13])]}
        supports = [shape([-3, 4, 0], [0, 16, 12])]
        return topopt.load(block(support=supports, load=loads, **regions)).problem

    def saved(low, high):
        trimesh.creation.box(bounds=[low, high]).export(path := tmp_path / f"{low}.stl")
        return {"mesh": str(path)}

    found = problem(saved)
    wanted = problem(lambda *ends: {"box": dict(zip("xyz", np.transpose(ends), strict=True))})
    for array in ("fixed", "solid", "void"):
        assert np.array_equal(getattr(found, array), getattr(wanted, array))
    assert found.loads == pytest.approx(wanted.loads)
    assert found.loads.sum(axis=(0, 1, 2)) == pytest.approx([1, -72, 0])


def test_a_boss_that_stands_free_is_round():
    boss = {"cylinder": {"start": [30, 10, 0], "end": [30, 10, 12], "radius": 6.3}}
    problem = topopt.load(block(solid=[boss], load=[boss | {"force": [1, 0, 0]}])).problem
    density = np.zeros(problem.shape)
    density[:15, :, 0] = 1
    mesh = stl_of(problem, topopt.analyse(problem, density))
    above = mesh.vertices[(mesh.vertices[:, 2] > 3) & (mesh.vertices[:, 2] < 11)]
    assert abs(np.hypot(*(above[:, :2] - [30, 10]).T) - 6.3).max() < 0.2


@pytest.mark.parametrize(
    ("shape", "force"),
    [
        ({"box": {"y": 20}}, [0, -40 * 12, 0]),
        ({"box": {"x": [20, 99], "y": [10, 99]}}, [-10 * 12, -20 * 12, 0]),
        ({"cylinder": {"start": [20, 10, 11], "end": [20, 10, 13], "radius": 8}}, [0, 0, -201]),
        ({"cylinder": {"start": [21, 9, 12], "end": [21, 9, 14], "radius": 3}}, [0, 0, -28.3]),
        ({"box": {"x": [15, 18], "y": 20, "z": [1.5, 10.5]}}, [0, -27, 0]),
    ],
)
def test_a_pressure_pushes_on_the_surface_within_its_shape(shape, force):
    problem = topopt.load(block(load=[shape | {"pressure": 3}])).problem
    assert problem.loads.sum(axis=(0, 1, 2)) / 3 == pytest.approx(force, rel=0.04, abs=1e-9)


@pytest.mark.filterwarnings("ignore:.*become elements")
def test_sides_between_the_nodes_keep_their_area_and_stiffness():
    tables = block(domain={"size": [41, 21, 9], "element_size": 2}, material={"poisson": 0})
    with pytest.warns(UserWarning, match="its 41 x 21 x 9 become elements of 42 x 22 x 10"):
        problem = topopt.load(tables | {"load": [{"box": {"x": 41}, "pressure": 1}]}).problem
    assert problem.loads.sum() == pytest.approx(-21 * 9)
    assert topopt.analyse(problem, 1).cases[0].max_displacement == pytest.approx(41, rel=0.06)


def test_a_rib_between_the_centres_is_named():
    bounds = [[0, 0, 0], [40, 20, 6]], [[0, 9.3, 6], [40, 10.7, 20]]
    mesh = trimesh.util.concatenate([trimesh.creation.box(bounds=box) for box in bounds])
    with pytest.warns(UserWarning, match="ribs or slots thinner than an element"):
        topopt.load(block(domain={"mesh": mesh, "element_size": 2}))


def test_self_weight_needs_something_to_carry_and_carries_it():
    tables = block(material={"young": 1000, "density": 0.01}, load=[{"gravity": [0, -1, 0]}])
    with pytest.raises(pk.InputError, match="lightest part is none at all"):
        topopt.optimize(topopt.load(tables).problem, max_stress=1)
    problem = topopt.load(tables | {"solid": [{"box": {"x": [36, 40], "y": [0, 4]}}]}).problem
    assert topopt.analyse(problem, problem.solid)._loose_loads.startswith("the weight of the solid")
    result = topopt.optimize(problem, 0.3, projection=True)
    part = topopt.analyse(problem, result.density)
    assert (part.pieces, part.carries_loads) == (1, True)
    assert part.volume_fraction == pytest.approx(0.3, rel=0.01)
    assert part.cases[0].compliance < 0.5 * result.history[0].compliance


def test_a_pressure_in_a_pipe_gives_lames_displacement():
    pipe = trimesh.creation.annulus(10, 20, 2, 128)
    bore = {"cylinder": {"start": [0, 0, -1], "end": [0, 0, 1], "radius": 10}, "pressure": 5}
    rollers = [{"box": {axis: 0}, "axes": axis} for axis in "xyz"]
    tables = block(domain={"mesh": pipe, "element_size": 0.5}, support=rollers, load=[bore])
    problem = topopt.load(tables | {"material": {"young": 1000}}).problem
    rim = topopt.solve(problem, 1 - problem.void).displacement[-1, 40, 2]
    assert rim == pytest.approx([2 * 5 * 10**2 * 20 / (1000 * (20**2 - 10**2)), 0, 0], rel=0.04)


def test_self_weight_acts_in_every_case_and_gives_the_mass():
    pull = {"case": "pull", "box": {"x": 40}, "force": [24, 0, 0], "weight": 3}
    loads = [pull, {"gravity": [10, 0, 0]}, pull | {"case": "push", "force": [-24, 0, 0]}]
    material = {"young": 500, "poisson": 0, "density": 0.002}
    problem = topopt.load(block(load=loads, material=material)).problem
    hanging, stretched = 0.02 * 40**2 / 2 / 500, 0.1 * 40 / 500
    solution, part = topopt.solve(problem, 1), topopt.analyse(problem, 1)
    tips = solution.displacement[:, -1, 0, 0, 0]
    assert tips == pytest.approx([hanging + stretched, hanging - stretched], rel=1e-5)
    assert part.mass == pytest.approx(0.002 * 40 * 20 * 12)
    assert solution.compliance == pytest.approx(3 * sum(c.compliance for c in part.cases), rel=1e-5)


def test_the_volume_fraction_leaves_the_voids_out_only_in_version_2():
    tables = block(void=[{"box": {"x": [10, 30], "y": [6, 14]}}], optimize={"volume_fraction": 0.4})
    for version, room in ((1, 1200), (2, 1200 - 240)):
        problem, volume, _ = topopt.load(tables | {"version": version})
        density = topopt.optimize(problem, volume, max_iterations=1).density
        assert density.sum() == pytest.approx(0.4 * room, rel=1e-4)


def test_the_command_previews_and_analyses_in_the_meshs_coordinates(
    file, cli, tmp_path, monkeypatch
):
    path, out = file("young = 70000", 'name = "Al"\ndensity = 2'), tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.delattr("portable_kernels.topopt.solver.cg.Solver.solve")
        status, text, _ = cli("topopt --preview --out", out, path)
    assert (status, "20x20x6 elements" in text, "MiB" in text) == (0, True, True)
    pixels = harness.need("matplotlib.image").imread(out / "preview.png")
    assert [(pixels[:-60, :, k] - pixels[:-60, :, 2 - k] > 0.25).any() for k in (0, 2)] == [
        True
    ] * 2
    status, text, _ = cli("topopt --volume-fraction 1 --json --out", out, path)
    report, mesh = json.loads(text), trimesh.load(out / "design.stl")
    assert (status, report["iterations"], report["converged"]) == (0, 0, True)
    assert sorted(map(str, out.iterdir())) == sorted(
        [*report["files"].values(), str(out / "preview.png")]
    )
    assert mesh.bounds == pytest.approx(ring().bounds, abs=0.06)
    assert report["part"]["mass"] == pytest.approx(2 * mesh.volume, rel=1e-5)
    assert mesh.volume == pytest.approx(ring().volume, rel=0.005)
    points = harness.need("meshio").read(out / "design.vtk").points
    assert points.mean(axis=0) == pytest.approx([100, -50, 12.5])


def test_the_examples_script_makes_its_mesh():
    made = harness.need("engine_bracket").design_space()
    kept = trimesh.load(harness.ROOT / "examples" / "engine_bracket.stl")
    assert (kept.volume, kept.area) == pytest.approx((made.volume, made.area), rel=1e-6)
