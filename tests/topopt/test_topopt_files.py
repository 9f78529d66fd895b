"""Problem files, presets and result files."""

import csv
import io
import itertools
import re

import harness
import numpy as np
import pytest

harness.need("matplotlib")

import portable_kernels as pk  # noqa: E402
from portable_kernels import topopt  # noqa: E402
from portable_kernels.files import replace_files  # noqa: E402
from portable_kernels.topopt.io import formats  # noqa: E402
from portable_kernels.topopt.io.load import load, read_job  # noqa: E402
from portable_kernels.topopt.io.picture import write_picture  # noqa: E402
from portable_kernels.topopt.io.presets import PRESETS  # noqa: E402
from portable_kernels.topopt.optimizer.stages import Rules, Stage, Step  # noqa: E402

BEAM = """\
version = 1  # E in N/mm²
[domain]
size = [0.8, 0.4, 0.3]
element_size = 0.1
[material]
young = 210e9
poisson = 0.25
[optimize]
volume_fraction = 0.4
filter_radius = 0.2
[[support]]
name = "wall"
box = { x = 0 }
[[load]]
name = "tip"
box = { x = 0.8, y = 0.3 }
force = [0, -100, 0]
"""
HISTORY = [Step(n, 100 / 3**n, 0.3, 0.2 / n, 7, 1e-6, 3.0, 0.0) for n in range(1, 6)]


@pytest.fixture
def file(tmp_path):
    def file(old="", new="", *, more=""):
        assert old in BEAM
        path = tmp_path / "beam.toml"
        path.write_text(BEAM.replace(old, new) + more, encoding="utf-8")
        return path

    return file


def cases(problem):
    return problem.loads.reshape(-1, *problem.fixed.shape)


def marked(mask):
    return sorted(map(tuple, np.argwhere(mask).tolist()))


def resultant(problem, loads, about):
    arms = np.moveaxis(np.indices(loads.shape[:3]), 0, -1) * problem.element_size - about
    return loads.sum(axis=(0, 1, 2)), np.cross(arms, loads).sum(axis=(0, 1, 2))


def test_a_file_gives_its_problem(file):
    problem, volume_fraction, options = load(file())
    assert (problem.shape, problem.young, problem.poisson) == ((8, 4, 3), 210e9, 0.25)
    assert (problem.element_size, volume_fraction) == (0.1, 0.4)
    assert options == {
        "filter_radius": 2.0,
        "penalty": 3.0,
        "move": 0.2,
        "projection": False,
        "max_iterations": 200,
        "_rules": Rules(stops_on_plateau=True, keeps_loads=True),
    }
    assert problem.fixed[0].all()
    assert not problem.fixed[1:].any()
    wanted = np.zeros((1, 9, 5, 4, 3))
    wanted[0, 8, 3, :, 1] = np.array([1, 2, 2, 1]) * -100 / 6  # although 0.3 / 0.1 is not 3
    np.testing.assert_allclose(cases(problem), wanted, rtol=1e-15)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_from_windows(file, encoding):
    path = file()
    plain = load(path)
    path.write_bytes(BEAM.replace("\n", "\r\n").encode(encoding))
    job = load(path)
    assert job[1:] == plain[1:]
    np.testing.assert_array_equal(job.problem.loads, plain.problem.loads)


def test_another_shape_keeps_the_physical_problem(file):
    problem, _, options = load(file(), shape=(16, 8, 6))
    assert (problem.element_size, options["filter_radius"]) == (0.05, 4.0)
    force, moment = resultant(problem, cases(problem)[0], (0.8, 0.3, 0.15))
    np.testing.assert_allclose([force, moment], [[0, -100, 0], [0, 0, 0]], atol=1e-4)
    path = file("filter_radius = 0.2", "filter_radius_in_elements = 2.5")
    assert load(path, shape=(16, 8, 6)).options["filter_radius"] == 2.5
    with pytest.raises(pk.InputError, match="must be cubes; the shape 16,8,6 would do"):
        load(path, shape=(16, 8, 8))
    assert load(file("element_size = 0.1", "shape = [24, 12, 9]")).problem.shape == (24, 12, 9)


def test_a_huge_grid_is_refused_without_its_arrays(file, cpu):
    with pytest.raises(pk.InputError, match="800000 x 400000 x 300000 elements needs"):
        read_job(file("size = 0.1", "size = 1e-6"), None, cpu)


def test_loads_add_within_a_case_and_carry_their_moment(file):
    twist = '[[load]]\ncase = "b"\nbox = { x = 0.8 }\nforce = [1, 2, 3]\nmoment = [4, 5, 6]\n'
    problem = load(file('name = "tip"', "case = 1", more=2 * twist)).problem
    first, second = cases(problem)
    assert first.sum() == pytest.approx(-100, rel=1e-15)
    totals = resultant(problem, second, (0.8, 0.2, 0.15))
    np.testing.assert_allclose(totals, [[2, 4, 6], [8, 10, 12]], rtol=1e-5)


def test_a_load_on_a_face_is_an_even_traction(file):
    path = file(", y = 0.3 }\nforce = [0, -100, 0]", " }\nforce = [100, 0, 0]")
    path.write_bytes(path.read_bytes().replace(b"0.25", b"0"))
    tip = topopt.solve(load(path).problem, 1.0, tol=1e-10).displacement[-1, :, :, 0]
    np.testing.assert_allclose(tip, 100 * 0.8 / (210e9 * 0.4 * 0.3), rtol=1e-8)


def test_a_file_may_set_both_tolerances(file):
    options = load(file("[optimize]", "[optimize]\ntol = 1e-4\nstop_change = 0")).options
    assert (options["tol"], options["stop_change"]) == (1e-4, 0)


def test_a_support_holds_only_its_axes(file):
    roller = '[[support]]\nbox = { x = 0.5, y = 0, z = [0.1, -9] }\naxes = ["y", "Z"]\n'
    fixed = load(file(more=roller)).problem.fixed
    assert marked(fixed[1:]) == list(itertools.product([4], [0], [0, 1], [1, 2]))


def test_regions_that_touch_share_no_element(file):
    more = "[[solid]]\nbox = { x = [0, 0.25], y = [0, 0.1] }\n[[void]]\nbox = { x = [0.25, 0.4] }\n"
    problem = load(file(more=more)).problem
    assert marked(problem.solid) == list(itertools.product([0, 1], [0], range(3)))
    assert marked(problem.void) == list(itertools.product([2, 3], range(4), range(3)))


def test_a_load_keeps_to_the_nodes_that_have_material(file):
    problem = load(file(more="[[void]]\nbox = { z = [0.1, 0.3] }\n")).problem
    assert cases(problem)[0, 8, 3, :, 1].tolist() == [-50, -50, 0, 0]


def test_a_stage_inherits_from_the_one_before(file):
    more = "[[stage]]\nstart = 10\nbeta = 2\npenalty = 4\n[[stage]]\nstart = 20\nmove = 0.1\n"
    later = [Stage(10, 4.0, 2.0, 0.2, 2.0), Stage(20, 4.0, 2.0, 0.1, 2.0)]
    assert load(file(more=more)).options["schedule"] == [Stage(1, filter_radius=2.0), *later]
    schedule = load(file(more=more.replace("start = 10", "start = 1"))).options["schedule"]
    assert [stage.start for stage in schedule] == [1, 20]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 3\nnovelty = 1", "version 3, and this release reads up to"),
        ("[optimize]", "[optimise]", "unknown key 'optimise'; did you mean 'optimize'?"),
        ("force", "froce", "[[load]] 1 ('tip'): unknown key 'froce'; did you mean 'force'?"),
        ("{ x = 0 }", "{ w = 0 }", "('wall'), box: unknown key 'w'; use one of x, y, z"),
        ("{ x = 0 }", "[0, 0, 0, 0, 1, 1]", "must be a table such as"),
        ("{ x = 0 }", "{ x = [0, 1, 2] }", "box: x = [0, 1, 2] must be"),
        ("[[load]]", "[load]", "double brackets"),
        ("[domain]", "[[domain]]", "under the heading [domain]"),
        ("poisson = 0.25", "poisson = 0,25", "(at line 7, column 12) in 'poisson = 0,25'"),
        ("poisson = 0.25", "poisson = 0.5", "[material]: poisson = 0.5 must be"),
        ("210e9", '"210 GPa"', "young = '210 GPa' must be a number"),
        ("210e9", "true", "young = true must be a number"),
        ("210e9", "9" * 400, "must be a number"),
        ("-100", "nan", "force = [0, nan, 0] must be"),
        ("-100", "0", "needs a force or a moment"),
        ("volume_fraction = 0.4", "", "volume_fraction is missing"),
        ("volume_fraction = 0.4", "volume_fraction = 40", "at most 1"),
        ("filter_radius = 0.2", "iterations = 2.5", "whole number"),
        ("filter_radius = 0.2", 'projection = "no"', "true or false"),
        ("[optimize]", "[optimize]\nfilter_radius_in_elements = 2", "not both"),
        ("element_size = 0.1", "", "give element_size"),
        ("element_size = 0.1", "element_size = 0.35", "at most the domain's shortest side, 0.3"),
        ("element_size = 0.1", "element_size = 1e-320", "must be larger"),
        ("element_size = 0.1", "shape = [8, 8, 8]", "must be cubes"),
        ("y = 0.3", "y = 0.33", "('tip'): its box touches no node at y = 0.33; the nearest is"),
        ("x = 0.8,", "x = 1e308,", "the nearest is at x = 0.8"),
        ("x = 0.8,", "x = 0,", "('tip'): it acts only on what a [[support]] holds"),
        ("x = 0.8,", "x = [0.8, inf],", "('tip'), box: x = [0.8, inf] must be a finite number"),
        ("box = { x = 0 }", "", "('wall'): box is missing; it must be a table such as"),
        ('name = "wall"', "axes = []", "[[support]] 1: axes = [] must be"),
        ('name = "tip"', "case = 1.5", "[[load]] 1: case = 1.5 must be text"),
        ("[optimize]", "[optimize]\nbeta = 2", "[optimize]: unknown key 'beta'"),
        ("[domain]\nsize = [0.8, 0.4, 0.3]\nelement_size = 0.1", "", "[domain]: size is missing"),
        ("force = [0, -100, 0]", "moment = [0, 0, 1]", "('tip'): its box has its nodes on one"),
        ('name = "wall"', 'axes = "xw"', "[[support]] 1: axes = 'xw' must be"),
        ('[[support]]\nname = "wall"\nbox = { x = 0 }', "", "there is no [[support]]"),
    ],
)
def test_a_mistake_is_named(file, old, new, message):
    with pytest.raises(pk.InputError, match=r"beam\.toml: .*" + re.escape(message)):
        load(file(old, new))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("[[solid]]\nbox = { y = 0.4 }", "centre at y = 0.4; the nearest is at y = 0.35"),
        ("[[void]]\nbox = { x = [0.7, 1] }", "('tip'): it lies wholly inside a [[void]]"),
        ("[[void]]\nbox = { x = [0, 0.1] }", "('wall'): it lies wholly inside a [[void]]"),
        ("[[solid]]\nbox = {}\n[[void]]\nbox = {}", "[[solid]] 1: it overlaps [[void]] 1"),
        ("[[load]]\nbox = {}\nforce = [1, 0, 0]\ncase = 'b'", "('tip'): case is missing"),
        ("[[stage]]\nstart = 5\n[[stage]]\nstart = 5", "[[stage]] 2: start = 5 must be after"),
    ],
)
def test_a_wrong_entry_is_named(file, more, message):
    with pytest.raises(pk.InputError, match=re.escape(message)):
        load(file(more=more))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("filter_radius = 0.2", "filter_radius = 0.1", "[optimize]: filter_radius = 0.1 is a len"),
        ("x = 0.8,", "x = [0.6, 1],", "('tip'): its box has x = [0.6, 1], and the domain runs"),
        ("y = 0.3 }", "z = [-0.1, 0.1] }", "('tip'): its box has z = [-0.1, 0.1]"),
        (
            'name = "tip"',
            'case = "lift"\nbox = {}\nforce = [1, 0, 0]\n[[load]]\ncase = "Lift "',
            "'lift' and 'Lift ' are two load cases",
        ),
        ("0.4, 0.3]", "0.4, 0.37]", "padded with void and the part ends at z = 0.3"),
    ],
)
def test_a_likely_mistake_is_named(file, old, new, message):
    with pytest.warns(UserWarning, match=r"beam\.toml: .*" + re.escape(message)) as caught:
        load(file(old, new))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_a_box_may_be_a_little_loose(file):
    loads = load(file("x = 0.8,", "x = [0.75, 0.85],")).problem.loads
    np.testing.assert_array_equal(loads, load(file()).problem.loads)


@pytest.mark.filterwarnings("ignore:.*padded")
def test_the_padding_is_void_and_its_loads_move_to_the_material(file):
    plain, path = load(file()).problem, file("[0.8, 0.4, 0.3]", "[0.87, 0.4, 0.31]")
    path.write_text(path.read_text().replace("x = 0.8,", "x = 0.87,"))
    padded = load(path).problem
    assert (padded.shape, marked(~padded.void)) == ((9, 4, 4), marked(~plain.void))
    np.testing.assert_array_equal(padded.loads[:-1, :, :-1], plain.loads)
    path.write_text(path.read_text().replace("y = 0.3", "y = 0"))
    assert load(path, (18, 9, 7)).problem.element_size == pytest.approx(0.87 / 18)


def test_the_shape_may_be_given_by_position():
    assert load("cantilever", (8, 4, 4)).problem.shape == (8, 4, 4)


@pytest.mark.parametrize("shape", [(4, 4), (4, 0, 4), (4, 2.5, 4), 4, "444"])
def test_a_wrong_shape(shape):
    with pytest.raises(
        pk.InputError, match="numbers of elements along x, y and z, each at least 1"
    ):
        load("mbb", shape=shape)


def test_msgspec_is_imported_only_to_read_a_file(file):
    code = f"""
        import sys
        from portable_kernels import topopt
        for source in ("mbb", {str(file())!r}):
            topopt.load(source)
            print("msgspec" in sys.modules)
    """
    assert harness.python(code).split() == ["False", "True"]


def test_the_example():
    problem = load(harness.ROOT / "examples" / "bracket.toml").problem
    totals = cases(problem).sum(axis=(1, 2, 3))
    np.testing.assert_allclose(totals, [[0, -2000, 0], [0, 0, 600]], atol=0.01)
    assert (problem.solid.any(), problem.void.any()) == (True, True)


def test_the_file_in_the_manual(tmp_path):
    manual = (harness.ROOT / "docs" / "topopt-files.md").read_text()
    (tmp_path / "a.toml").write_text("".join(re.findall(r"```toml\n(.*?)```", manual, re.S)))
    assert len(load(tmp_path / "a.toml").options["schedule"]) == 3


def test_the_cantilever_is_top3d():
    problem, volume_fraction, options = load("cantilever", shape=(60, 20, 4))
    assert (volume_fraction, options["filter_radius"], options["projection"]) == (0.3, 1.5, False)
    assert problem.fixed[0].all()
    assert not problem.fixed[1:].any()
    assert marked(cases(problem)[0]) == [(60, 0, k, 1) for k in range(5)]
    assert problem.loads.sum() == -5


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_takes_any_shape(name):
    for shape in [None, (60, 20, 1), *itertools.product([1, 2, 7], repeat=3)]:
        problem, volume_fraction, _ = load(name, shape=shape)
        assert problem.shape == (shape or PRESETS[name].shape)
        assert cases(problem)[0][~problem.fixed].any()
        assert (0 if problem.solid is None else problem.solid.mean()) < volume_fraction < 1


def test_history():
    file = io.BytesIO()
    formats.write_history(file, HISTORY)
    rows = csv.DictReader(io.StringIO(file.getvalue().decode()))
    assert [Step(**{key: float(value) for key, value in row.items()}) for row in rows] == HISTORY


@pytest.mark.filterwarnings("error")
def test_the_picture_has_y_up_and_shows_the_stress():
    problem = load("cantilever", (13, 12, 11)).problem

    def picture(layers):
        density, file = np.zeros(problem.shape), io.BytesIO()
        density[:, layers] = 1
        write_picture(file, topopt.analyse(problem, density), 1, HISTORY, r"$\oops$ 橋", "caption")
        file.seek(0)
        pixels = harness.need("matplotlib.image").imread(file)[:, :850]
        return [np.nonzero(pixels[..., k] - pixels[..., 2 - k] > 0.2) for k in (0, 2)]

    (red, blue), (unloaded, upper) = picture(slice(0, 4)), picture(slice(8, 12))
    assert upper[0].mean() < blue[0].mean() - 100
    assert (unloaded[1].size, red[1].mean() < blue[1].mean() - 100) == (0, True)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    def write(file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError, match="a cannot be written: No space"):
        replace_files({tmp_path / "a": write})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
