"""The lightest part within a stress and a displacement."""

import json

import harness
import numpy as np
import pytest
from fem_harness import nodal
from topopt_harness import cantilever, displacements, physical, stl_of, von_mises

import portable_kernels as pk
from portable_kernels import topopt
from portable_kernels.backends.opencl.resident import OpenCLResident
from portable_kernels.topopt import Stage
from portable_kernels.topopt.optimizer.lightest import Lightest
from portable_kernels.topopt.optimizer.run import Settings
from portable_kernels.topopt.optimizer.stages import Rules
from portable_kernels.topopt.optimizer.stiffest import Stiffest

STAGE = Stage(1, 2.5, 3.0, 0.2, 1.8)


def hanger(**more):
    """Two load cases, of which one has self-weight, a solid region and a hole."""
    shape = (7, 5, 3)
    loads, solid, void = np.zeros((2, *nodal(shape))), np.zeros(shape, bool), np.zeros(shape, bool)
    loads[0, -1, 0, :, 1], loads[1, -1, 1, 1, 2] = -30, 70
    solid[-1, :2], void[2, 2] = True, True
    more |= {"material_density": 0.1, "gravity": [[0, -2, 1], [0, 0, 0]], "weights": [1, 2.5]}
    return cantilever(
        shape, loads=loads, solid=solid, design_space=~void, young=70.0, element_size=2.0, **more
    )


def responses(problem, variables):
    """The weighted compliance, and the logarithms of both 6-norms."""
    density = physical(problem, variables, STAGE)
    u, loads = displacements(problem, density, STAGE.penalty)
    centres = sum(u[:, i:, j:, k:][:, :7, :5, :3] for i, j, k in np.ndindex(2, 2, 2)) / 8
    values = von_mises(problem, u), np.linalg.norm(centres, axis=-1)
    norms = [np.log(np.sum((np.sqrt(density) * value) ** 6)) / 6 for value in values]
    return np.array([np.sum(u * loads, axis=(1, 2, 3, 4)) @ problem.weights, *norms])


@pytest.mark.parametrize(
    "rules", [{}, {"print_direction": "-y", "symmetry": "z"}], ids=["free", "made"]
)
def test_every_gradient_against_finite_differences(rules, device):
    problem, limits = hanger(**rules), {"max_stress": 3.0, "max_displacement": 5.0}
    x = (
        np.random.default_rng(0).uniform(0.25, 0.8, problem.shape).astype(np.float32)
        * ~problem.void
    )
    x = np.maximum(x, x[..., ::-1]) if rules else x
    runs = (
        Stiffest(problem, Settings(0.5, [STAGE], 0, 1e-9, Rules()), OpenCLResident(device)),
        Lightest(
            problem, Settings(None, [STAGE], 0, 1e-9, Rules(), limits), OpenCLResident(device)
        ),
    )
    for run in runs:
        run.resident.write(run.design.variables, x)
        compliance = run.analyse(STAGE).compliance
    weights = [
        w * case.unit**2 / 140 for w, case in zip(problem.weights, problem._cases, strict=True)
    ]
    criteria = runs[0].criteria
    criteria.differentiate(STAGE, weights)
    gradients, found = (
        [run.design.read(criteria.burdens) - run.design.read(criteria.sensitivities)],
        [compliance],
    )
    for limit in run.limits:
        aggregate = limit.differentiate(STAGE, 6, 1e-8)
        gradients.append(run.design.read(limit.gradient) / aggregate.unit)
        found.append(np.log(aggregate.norm * limit.value))
    assert found == pytest.approx(responses(problem, x.astype(float)), rel=2e-5)
    for cube in [(0, 0, 0), (1, 3, 1), (5, 1, 2), (6, 4, 2), (3, 2, 0)]:
        step = np.zeros(problem.shape)
        step[cube] = 1e-5
        step = (step + step[..., ::-1]) / 2 if rules else step
        slopes = (responses(problem, x + step) - responses(problem, x - step)) / 2e-5
        for gradient, slope in zip(gradients, slopes, strict=True):
            assert gradient[cube] == pytest.approx(
                slope, rel=1e-3, abs=1e-5 * float(abs(gradient).max())
            )


def l_bracket(n=60):
    return topopt.load(
        {
            "domain": {"size": [100, 100, 200 / n], "element_size": 100 / n},
            "optimize": {"volume_fraction": 1},
            "support": [{"box": {"y": 100}}],
            "load": [{"box": {"x": 100, "y": [30, 40]}, "force": [0, -200 / n, 0]}],
            "void": [{"box": {"x": [40, 100], "y": [40, 100]}}],
        }
    ).problem


@pytest.mark.slow
def test_a_stress_limit_rounds_the_corner_that_the_stiffest_design_keeps():
    problem = l_bracket()
    limit = 0.8 * topopt.analyse(problem, 1).cases[0].max_von_mises
    light = topopt.optimize(problem, max_stress=limit)
    part = topopt.analyse(problem, light.density)
    stiff = topopt.optimize(problem, part.volume_fraction, projection=True, filter_radius=2.5)
    other = topopt.analyse(problem, stiff.density)
    assert (light.converged, part.volume_fraction < 0.45) == (True, True)
    assert part.cases[0].max_von_mises <= 1.05 * limit < other.cases[0].max_von_mises / 1.3
    # One design runs along the wall from the corner at (24, 24), and the other curves away from it.
    assert other._solid.cubes[24:40, 23].all()
    assert not part._solid.cubes[28:40, 23].any()


def beam():
    loads = np.zeros((2, *nodal(shape := (20, 10, 4))))
    loads[0, -1, 3:8, :, 1], loads[1, -1, 3:8, :, 2] = -1, 0.2
    return cantilever(shape, loads=loads)


@pytest.mark.slow
@pytest.mark.parametrize("stress", [3, 1.5])
def test_both_limits_hold_and_one_is_reached(stress):
    whole = topopt.analyse(beam(), 1).cases
    limits = np.array([max(c[key] for c in whole) for key in ("max_von_mises", "max_displacement")])
    limits *= stress, 2
    result = topopt.optimize(beam(), max_stress=limits[0], max_displacement=limits[1])
    part = topopt.analyse(beam(), result.density)
    shares = np.max([[c.max_von_mises, c.max_displacement] for c in part.cases], axis=0) / limits
    assert (result.converged, part.pieces, part.volume_fraction < 0.65) == (True, 1, True)
    assert 0.9 < shares.max() <= 1.05


def test_a_small_design_space_may_be_mostly_solid():
    space, solid = np.zeros((2, 8, 12, 2), bool)
    space[:, :3], solid[:, :2] = True, True
    problem = cantilever(space.shape, design_space=space, solid=solid)
    density = topopt.optimize(problem, max_stress=1e3, max_iterations=1).density
    assert (density[solid].min(), density[~space].max()) == (1, 0)


def test_a_run_within_limits_goes_on_bit_for_bit(tmp_path):
    def run(iterations, **more):
        options = {"max_stress": 90.0, "max_displacement": 200.0} | more
        return topopt.optimize(hanger(print_direction="y"), max_iterations=iterations, **options)

    whole = run(6)
    for iterations in (2, 6):
        resumed = run(iterations, checkpoint=tmp_path / "state")
    assert (resumed.history, resumed.compliance) == (whole.history, whole.compliance)
    with pytest.raises(pk.InputError, match=r"max_stress=90\.0, not 80\.0"):
        run(7, checkpoint=tmp_path / "state", max_stress=80)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "most"), [("max_displacement = 1", 1), ("max_stress = 0.3", 0.5)]
)
def test_a_limit_out_of_reach_is_a_failure(cli, tmp_path, limit, most):
    """The first is beyond the full block. The second is missed only under the point load."""
    (tmp_path / "a.toml").write_text(
        f"version = 2\n[domain]\nsize = [12, 12, 8]\nelement_size = 1\n[optimize]\n{limit}\n"
        "[[support]]\nbox = { x = 0 }\n"
        "[[load]]\nbox = { x = 12, y = 0, z = 0 }\nforce = [-1, 0, 0]\n"
    )
    status, text, errors = cli("topopt --json --out", tmp_path, tmp_path / "a.toml")
    report = json.loads(text)
    assert (status, report["converged"], report["meets_limits"]) == (1, False, False)
    assert f"does not meet {limit}, with " in errors
    assert report["part"]["volume_fraction"] <= most


def tetrahedral_displacements(mesh, problem, held, loaded, forces):
    """The largest of each case, from quadratic tetrahedra inside the STL."""
    skfem, tetgen = harness.need("skfem"), harness.need("tetgen", x86_only=True)
    from skfem.models.elasticity import lame_parameters, linear_elasticity

    generator = tetgen.TetGen(np.array(mesh.vertices), np.array(mesh.faces))
    points, cells = generator.tetrahedralize(quality=False)[:2]
    tets = skfem.MeshTet(np.ascontiguousarray(points.T), np.ascontiguousarray(cells.T))
    basis = skfem.Basis(tets, skfem.ElementVector(skfem.ElementTetP2()), intorder=2)
    matrix = linear_elasticity(*lame_parameters(problem.young, problem.poisson)).assemble(basis)
    wall = basis.boundary(tets.facets_satisfying(loaded, boundaries_only=True))
    free = basis.complement_dofs(basis.get_dofs(tets.facets_satisfying(held, boundaries_only=True)))
    options = {
        "permc_spec": "MMD_AT_PLUS_A",
        "diag_pivot_thresh": 0,
        "options": {"SymmetricMode": True},
    }
    factors = harness.need("scipy.sparse.linalg").splu(matrix[free][:, free].tocsc(), **options)
    x, largest = np.array(wall.global_coordinates()), []
    area, arm = wall.dx.sum(), x[:2] * 1.0
    for force, moment in forces:
        traction = np.zeros_like(x) + np.reshape(force, (3, 1, 1)) / area
        traction[:2] += moment * np.array([-arm[1], arm[0]]) / np.sum(arm**2 * wall.dx)
        load = skfem.LinearForm(lambda v, w: (v * w.t).sum(axis=0)).assemble(wall, t=traction)
        u = np.zeros(basis.N)
        u[free] = factors.solve(load[free])
        largest.append(np.linalg.norm(u[basis.nodal_dofs], axis=0).max())
    return largest


def assert_tetrahedra_agree(problem, part):
    def held(p):
        return (np.hypot(abs(p[0]) - 72, abs(p[1]) - 34) < 5.3) & (p[2] > 0.1) & (p[2] < 7.9)

    def loaded(p):
        return (np.hypot(p[1], p[2] - 44) < 9.9) & (abs(p[0]) < 20)

    forces = [((0, 0, 35600), 0), ((0, -37800, 0), 0), ((0, -28300, 31400), 0), ((0, 0, 0), 565e3)]
    wanted = tetrahedral_displacements(stl_of(problem, part), problem, held, loaded, forces)
    assert [case.max_displacement for case in part.cases] == pytest.approx(wanted, rel=0.1)


@pytest.mark.slow
def test_the_engine_bracket_against_tetrahedra():
    """On a coarser grid, and as the stiffest design, to save time."""
    problem = topopt.load(harness.ROOT / "examples" / "engine_bracket.toml", (66, 38, 24)).problem
    assert_tetrahedra_agree(
        problem, topopt.analyse(problem, topopt.optimize(problem, 0.2, max_iterations=35).density)
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "give a volume_fraction, or max_stress"),
        ({"volume_fraction": 0.3, "max_displacement": 1}, "not both"),
        ({"max_stress": -1}, "max_stress=-1 must be"),
        ({"max_stress": 1, "start": np.ones(3)}, "start has shape"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(pk.InputError, match=message):
        topopt.optimize(beam(), **arguments)
