"""What users stored with version 0.1.0 opens whole."""

import json
import pickle
import shutil

import harness
import numpy as np
import pytest

import portable_kernels as pk
from portable_kernels import topopt
from portable_kernels.tuning import lookup

RELEASED = harness.ROOT / "tests" / "released"
COMPLIANCE = 8.20831  # after 12 iterations, of which the checkpoint has 6


@pytest.fixture
def torch():
    harness.need("portable_kernels.torch")
    return harness.need("torch")


def test_the_command_resumes_the_checkpoint(cli, tmp_path):
    shutil.copy(RELEASED / "checkpoint.npz", tmp_path)
    line = "topopt --resume --iterations 12 --json --out"
    report = json.loads(cli(line, tmp_path, RELEASED / "problem.toml")[1])
    assert (report["resumed"], report["iterations"]) == (True, 12)
    assert report["compliance"] == pytest.approx(COMPLIANCE, abs=1e-4)


def test_python_resumes_the_checkpoint_under_its_own_settings(tmp_path):
    path = shutil.copy(RELEASED / "checkpoint.npz", tmp_path)
    problem, volume, options = topopt.load(RELEASED / "problem.toml")
    for iterations in (9, 12):
        options["max_iterations"] = iterations
        result = topopt.optimize(problem, volume, **options, checkpoint=path)
    assert result.compliance == pytest.approx(COMPLIANCE, abs=1e-4)
    with np.load(path) as archive:
        header = json.loads(str(archive["header"]))
    assert (options["_rules"], header["rules"]) == ((True, True), [False, False])


def test_the_tuning_file(cpu, tuning_file):
    arrays = [pk.Spec(shape, "float32") for shape in ((8192, 128), (128,), (128,))]
    assert pk.plan("layer_norm", *arrays, device=cpu).config["prefetch"] > 0
    content = json.loads((RELEASED / "tuning.json").read_text())
    for entry in content["entries"]:
        entry |= {"device": cpu.name, "driver": cpu.driver}
    tuning_file.write_text(json.dumps(content))
    lookup.reload()
    plan = pk.plan("layer_norm", *arrays, device=cpu)
    assert (plan.origin, plan.config["prefetch"]) == ("tuned", 0)


def test_the_report(cli):
    status, text, _ = cli("plan rms_norm --shape 64,256 --json --device", RELEASED / "report.json")
    profile = json.loads((RELEASED / "report.json").read_text())["profile"]
    assert (status, json.loads(text)["device"]) == (0, profile["name"])


def test_the_measurements(cli, tmp_path):
    harness.need("matplotlib")
    status = cli("bench --from", RELEASED / "measurements.json", "--plot", tmp_path / "a.png")[0]
    assert (status, (tmp_path / "a.png").read_bytes()[:4]) == (0, b"\x89PNG")


@pytest.mark.filterwarnings("error:.*neuraloperator")
def test_the_pickled_modules(torch):
    harness.need("tltorch")
    saved = torch.load(RELEASED / "modules.pt", weights_only=False)
    assert len(saved) == 8
    for module, arguments, result in saved.values():
        torch.testing.assert_close(pk.torch.convert(module)(*arguments), result)


def test_the_exported_program(torch):
    if torch.__version__ < "2.14":
        pytest.skip("torch opens no program that a later torch has exported")
    x, y = torch.load(RELEASED / "exported-io.pt")
    torch.testing.assert_close(torch.export.load(RELEASED / "exported.pt2").module()(x), y)


def test_the_pickled_operators():
    saved = pickle.loads((RELEASED / "operators.pkl").read_bytes())
    assert [type(op) for op, _, _ in saved] == [pk.GridElasticity, pk.ElementOperator]
    for op, u, product in saved:
        harness.assert_close(op(u), product)


def test_exported_programs_find_every_operator_as_it_was(torch):
    schemas = (RELEASED / "schemas.txt").read_text().splitlines()
    assert len(schemas) == 19
    for schema in schemas:
        op = getattr(torch.ops.portable_kernels, schema.split("::")[1].split("(")[0]).default
        assert str(op._schema) == schema
