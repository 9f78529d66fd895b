"""Operators that users write, from public names alone."""

import ast
import copy
import inspect
import json
import pickle
import runpy
import sys
from collections.abc import Sequence

import harness
import numpy as np
import pytest

import portable_kernels as pk
from portable_kernels import extend
from portable_kernels.backends.opencl.compiler import _located
from portable_kernels.core import registry
from portable_kernels.extend import Array, Call, IndexArray

EXAMPLE = harness.ROOT / "examples" / "rope"
SCALE = """
__kernel void scale(INPUT(x), OUTPUT(y), index count, real factor) {
  const index i = get_global_id(0);
  if (i < count) STORE(y, i, LOAD(x, i) * factor);
}
"""
TWO = """
__kernel void first(INPUT(x), OUTPUT(doubled)) {
  STORE(doubled, get_global_id(0), 2 * LOAD(x, get_global_id(0)));
}
// kernel void second(INPUT(x)) {}
__kernel void second(INPUT(doubled), OPTIONAL_INPUT(bias), /* the result, */ OUTPUT(y)) {
  const index i = get_global_id(0);
  STORE(y, i, LOAD(doubled, i) + (HAS(bias) ? LOAD(bias, i) : 0));
}
"""
TAKE = """
__kernel void take(INPUT(positions), INPUT(x), OUTPUT(y), OUTPUT(next), index count) {
  for (index i = get_global_id(0); i < count; i += get_global_size(0)) {
    STORE(y, i, LOAD(x, START(positions, int)[i]));
    START(next, int)[i] = START(positions, int)[i] + 1;
  }
}
"""


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))


@pytest.fixture
def rope():
    return runpy.run_path(str(EXAMPLE / "rope.py"))["rope"]


@pytest.fixture
def arrays():
    angles = harness.random((7, 5), seed=1)
    return harness.random((2, 3, 7, 10)), np.cos(angles), np.sin(angles)


def declare_scale(path, source=SCALE, kernel="scale", **more):
    path.write_text(source, encoding="utf-8-sig")

    def launches(build, factor, config):
        count = build.layouts["x"].size
        keywords = {"items": count, "group_size": 32, "scalars": [count, factor]} | more
        build.add(path, kernel, **keywords)

    @extend.operator(
        planner=extend.planner(launches),
        reference=lambda x: 2 * x.astype(np.float64),
        cases=[extend.Case("scale", "a vector", (None,), dtypes=("float32",))],
    )
    def scale(x: Array, factor: float = 2.0) -> Call:
        return Call({"y": x.like()}, factor)

    return scale


def places():
    """Each as a function that moves an array there."""
    found = {"numpy": np.asarray, "pyopencl": pk.to_device}
    torch = harness.need("torch")
    found["torch"] = torch.from_numpy
    if torch.cuda.is_available():
        found["cuda"] = lambda array: torch.from_numpy(array).cuda()
    elif harness.IS_X86:
        found["dpnp"] = harness.need("dpnp").asarray
    return found


def test_the_example_is_short_and_uses_public_names():
    assert sum(len(file.read_text().splitlines()) for file in EXAMPLE.glob("rope.*")) <= 150
    tree = ast.parse((EXAMPLE / "rope.py").read_text())
    modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert {name for name in modules if "portable" in name} == {
        "portable_kernels",
        "portable_kernels.extend",
    }
    assert not [n for n in ast.walk(tree) if isinstance(n, ast.Attribute) and n.attr[0] == "_"]


def test_running_the_example_checks_it():
    done = harness.run([sys.executable, EXAMPLE / "rope.py"])
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("pass: rope") >= 6


def test_every_kind_of_array(rope, arrays):
    for move in places().values():
        x, cos, sin = map(move, (array.copy() for array in arrays))
        y = rope(x, cos, sin)
        assert type(y) is type(x)
        harness.assert_close(y, rope.reference(*arrays))
        assert rope(x, cos, sin, out=x) is x
        harness.assert_close(x, rope.reference(*arrays))


def test_it_compiles_with_its_gradient(rope, arrays):
    torch = harness.need("torch")
    place = "cuda" if torch.cuda.is_available() else "cpu"
    compiled = torch.compile(lambda *a: rope(*a).sum(), fullgraph=True, backend="aot_eager")
    for tokens in (7, 5, 4):  # the second makes the sizes symbolic
        parts = arrays[0][:, :, :tokens], *(table[:tokens] for table in arrays[1:])
        x, cos, sin = (torch.tensor(part, device=place) for part in parts)
        (dx,) = torch.autograd.grad(compiled(x.requires_grad_(), cos, sin), x)
        harness.assert_close(dx, rope.reference(np.ones(x.shape), *parts[1:], inverse=True))
    with pytest.raises(pk.InputError, match="no gradient for cos"):
        rope(x, cos.requires_grad_(), sin).sum().backward()


def test_a_process_may_make_its_first_call_in_compiled_code():
    harness.need("torch")
    code = f"""
        import runpy, torch
        rope = runpy.run_path({str(EXAMPLE / "rope.py")!r})["rope"]
        model = lambda x, t: pk.rms_norm(rope(x, t, 0 * t), eps=0.0)
        compiled = torch.compile(model, fullgraph=True, backend="eager")
        print(round(compiled(torch.full((1, 1, 2, 4), 3.0), torch.ones(2, 2)).sum().item(), 3))
    """
    assert harness.python(code).strip() == "8.0"


def test_it_is_planned_and_tuned(rope, tuning_file):
    specs = [pk.Spec(shape, "float32") for shape in ((1, 32, 64, 128), (64, 64), (64, 64))]
    plan = pk.plan("rope", *specs, device="arc-b580", config={"pairs": 4})
    assert plan.launches[0].global_size == (32 * 64 * 16,)
    with pytest.raises(pk.InputError, match="pairs=3 must be one of"):
        rope.plan(*specs, config={"pairs": 3})
    (outcome,) = pk.tune(
        "rope", cases="Llama 3 8B", mib=1, backend="opencl", budget=3, progress=False
    )
    assert (outcome.tried > 0, outcome.faults) == (True, [])
    assert rope.plan(*specs).origin == outcome.origin
    assert [entry["op"] for entry in json.loads(tuning_file.read_text())["entries"]] == ["rope"]


def test_the_commands_load_it(cli):
    load = ("--load", EXAMPLE / "rope.py")
    line = "plan rope --shape 1,2,8,16 --inverse --json"
    assert json.loads(cli("", *load, *line.split())[1])["op"] == "rope"
    assert cli("", *load, "check", "rope")[0] == 0
    assert "too few sizes" in cli("", *load, "plan", "rope", "--shape", "8")[2]
    assert "no backward operator" in cli("", *load, "check", "rope", "--backward")[2]
    assert "is no file" in cli("--load nothing.py info")[2]


@pytest.mark.parametrize("place", ["numpy", "dpnp", "cuda"])
def test_a_kernel_that_does_not_build_names_the_file_and_line(place, tmp_path):
    if place not in places():
        pytest.skip(f"there are no {place} arrays")
    (folder := tmp_path / "my kernels é").mkdir()
    scale = declare_scale(folder / "bad.cl", SCALE.replace("* factor", "* factr"))
    with pytest.raises(pk.DeviceError, match=r"kernels é.bad\.cl:4:.*factr"):
        scale(places()[place](harness.random(8)))


def test_a_log_that_counts_through_the_program_gets_files_and_lines():
    source = '#define A 1\n#line 1 "a.cl"\nfirst\n#line 1 "my b.cl"\nfirst\nsecond'
    assert _located("<kernel>:6:2: x <kernel>:3:9", source) == "my b.cl:2:2: x a.cl:1:9"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernel": "scael"}, "must define `__kernel void scael"),
        ({"source": SCALE.replace("INPUT(x)", "INPUT(z)")}, "takes z, and the call has x, y"),
        ({"source": SCALE.replace("index count", "int count")}, "parameter 'int count'"),
        ({"scalars": [8]}, r"takes 2 scalars \(count, factor\), not 1"),
        ({"scalars": [2.0, 8]}, "count=2.0 must be a whole number"),
        ({"scalars": [8, None]}, "factor=None must be a number"),
        ({"items": 8.0}, "items=8.0 must be a whole number"),
        ({"constants": {"LANES": 8}}, "prelude has a macro LANES"),
    ],
)
def test_a_launch_that_does_not_fit_its_kernel(change, message, tmp_path):
    with pytest.raises(pk.InputError, match=message):
        declare_scale(tmp_path / "scale.cl", **change)(harness.random(8))


def test_an_input_cannot_be_stored_to(tmp_path):
    scale = declare_scale(tmp_path / "scale.cl", SCALE.replace("STORE(y", "STORE(x"))
    with pytest.raises(pk.DeviceError, match=r"scale\.cl:4:.*(read-only|const)"):
        scale(harness.random(8))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_scalars_and_constants_take_the_kernels_types(dtype, tmp_path, cpu):
    source = SCALE.replace("* factor", "* factor * TENTH").replace(
        "index i", "index local_id = 0, i"
    )
    scale = declare_scale(tmp_path / "a.cl", source, scalars=[8, 3], constants={"TENTH": 0.1})
    x = harness.random(8, dtype)
    assert scale(x, device=cpu).tolist() == (x * 3 * np.array(0.1, dtype)).tolist()


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("STORE(y, i, LOAD(x, i)", "STORE(y, 2 * i, LOAD(x, 2 * i)", None),
        ("STORE(y, i, LOAD(x, i)", "STORE(y, 2 * i, LOAD(x, i)", "wrong with strided"),
        ("STORE(y, i, LOAD(x, i)", "STORE(y, i, LOAD(x, 2 * i)", "writes outside"),
        ("if (i < count) STORE(y, i, LOAD(x, i)", "STORE(y, 2 * i, LOAD(x, 2 * i)", "outside"),
    ],
)
def test_check_tries_strides_and_odd_sizes(old, new, fault, tmp_path, cpu):
    """The step is 2 only in that second call, which these kernels know by its odd count."""
    source = SCALE.replace(old, new.replace("2 * i", "(1 + count % 2) * i"))
    (outcome,) = extend.check(declare_scale(tmp_path / "scale.cl", source), device=cpu)
    assert outcome.passed == (fault is None)
    assert (fault or "") in (outcome.fault or "")


def test_optional_arrays_scratch_and_two_kernels_in_a_file(tmp_path):
    (path := tmp_path / "two.cl").write_text(TWO)

    def launches(build, settings, config):
        count = build.layouts["x"].size
        build.reserve("doubled", 4 * count)
        for kernel in ("first", "second"):
            build.add(path, kernel, items=count, group_size=count)
        with pytest.raises(pk.InputError, match="is an array of the call"):
            build.reserve("y", 4)

    @extend.operator(planner=extend.planner(launches))
    def affine(x: Array, bias: Array | None = None) -> Call:
        return Call({"y": x.like()})

    x = np.arange(4, dtype=np.float16)
    for move in places().values():
        assert pk.to_numpy(affine(move(x))).tolist() == [0, 2, 4, 6]
        assert pk.to_numpy(affine(move(x), move(x))).tolist() == [0, 3, 6, 9]


def test_a_planner_that_tells_symbols_from_numbers(tmp_path):
    (path := tmp_path / "scale.cl").write_text(SCALE)

    def launches(build, _, config):
        count = build.layouts["x"].size
        factor = 1.0 if type(count) is int else 2.0
        build.add(path, "scale", items=count, group_size=32, scalars=[count, factor])

    @extend.operator(planner=extend.planner(launches))
    def copy_of(x: Array):
        return Call({"y": x.like()}, None)

    assert [copy_of(np.ones(n, "f4"))[0] for n in (2, 3, 3, 3, 4, 5)] == [1] * 6


def test_faulty_gradients_are_named(tmp_path):
    torch = harness.need("torch")
    scale, x = declare_scale(tmp_path / "scale.cl"), torch.ones(4, requires_grad=True)
    scale.gradient()(lambda saved, wanted, dy: {"dx": dy})
    with pytest.raises(pk.InputError, match="a dict whose keys are among x"):
        scale(x).sum().backward()
    scale.gradient(lambda call: {"cos": call.x.cos()})(lambda saved, wanted, dy: {"x": dy})
    with pytest.raises(pk.InputError, match="saves computes cos"):
        scale(x)


@pytest.mark.slow
def test_compiled_code_follows_an_edited_gradient(tmp_path):
    harness.need("torch")
    for factor in (3, 2):
        (tmp_path / "mine.py").write_text(
            "import torch, test_extend, pathlib\n"
            f"scale = test_extend.declare_scale(pathlib.Path({str(tmp_path / 'a.cl')!r}))\n"
            f"scale.gradient()(lambda saved, wanted, dy: {{'x': {factor} * dy}})\n"
            "x = torch.ones(4, requires_grad=True)\n"
            "torch.compile(lambda x: scale(x), fullgraph=True)(x).sum().backward()\n"
            "print(x.grad[0].item())\n"
        )
        env = {"TORCHINDUCTOR_CACHE_DIR": tmp_path / "cache"}
        done = harness.run([sys.executable, tmp_path / "mine.py"], env=env)
        assert done.stdout.strip() == f"{factor}.0", done.stderr


def test_settings_take_their_declared_type(tmp_path):
    scale, x = declare_scale(tmp_path / "scale.cl"), harness.random(40)
    assert scale(x, 3).tolist() == (3 * x).tolist()
    with pytest.raises(pk.InputError, match="factor='3' must be a number"):
        scale(x, "3")
    with pytest.raises(TypeError, match=r"scale\(\).*'factr'"):
        scale(x, factr=3)


def test_declaring_it_again_replaces_it(tmp_path):
    torch = harness.need("torch")
    x = torch.ones(4, requires_grad=True)
    for source, wanted in ((SCALE, 2), (SCALE.replace("* factor", "+ factor"), 3)):
        scale = declare_scale(tmp_path / "scale.cl", source)
        assert scale(x).tolist() == [wanted] * 4
        assert torch.ops.portable_kernels.scale(x, 2.0, "").tolist() == [wanted] * 4
    with pytest.raises(pk.Error, match="scale has no gradient"):
        scale(x).sum().backward()


def test_integers_and_several_outputs(tmp_path, tuning_file):
    (path := tmp_path / "take.cl").write_text(TAKE)

    def launches(build, settings, config):
        count = build.layouts["y"].size
        build.add(path, "take", items=9, group_size=config.size, scalars=[count])

    @extend.operator(planner=extend.planner(launches, {"size": (8, 16)}), outputs=("y", "next"))
    def take(positions: IndexArray, x: Array) -> Call:
        return Call({"y": x.like(positions.shape), "next": positions.like()})

    positions, x = np.arange(99, -1, -1, dtype=np.int32), harness.random(100)
    with pk.record() as calls:
        for move in places().values():
            y, following = map(pk.to_numpy, take(move(positions), move(x)))
            assert (y.tolist(), following.tolist()) == (x[::-1].tolist(), [*range(100, 0, -1)])
    assert [o.faults for o in pk.tune(calls, budget=60, progress=False)] == [[]] * len(calls)


def test_bad_declarations():
    planner = extend.planner(lambda build, settings, config: None)

    def rms_norm(x: Array): ...
    def untyped(x: Array, n): ...
    def settings_first(n: int, x: Array): ...
    def reserved(x: Array, out: Array): ...
    def clash(x: Array, y: Array): ...

    messages = ["library's", "annotate it", "arrays first", "has already", "output named y"]
    functions = (rms_norm, untyped, settings_first, reserved, clash)
    for function, message in zip(functions, messages, strict=True):
        with pytest.raises(pk.InputError, match=message):
            extend.operator(planner=planner)(function)

    @extend.operator(planner=planner)
    def faulty(x: Array, name: str, sizes: Sequence[int] = ()) -> Call:
        return Call({name: x if sizes == (0,) else x.like()}, list(sizes) or None)

    x = harness.random(4)
    faults = {
        "among those": ("z",),
        "must be new": ("y", [0]),
        "hashable": ("y", [1]),
        "added no launch": ("y",),
    }
    for message, arguments in faults.items():
        with pytest.raises(pk.InputError, match=message):
            faulty(x, *arguments)
    for keywords, message in (
        ({"cases": [extend.Case("other", "a", (4,))]}, "op='other' must be 'faulty'"),
        ({"cases": [extend.Case("faulty", "a", (4,), dtypes=("fp32",))]}, "dtype='fp32'"),
        ({"in_place": ["z"]}, "in_place='z'"),
    ):
        with pytest.raises(pk.InputError, match=message):
            extend.operator(planner=planner, **keywords)(faulty.declaration.function)
    with pytest.raises(pk.InputError, match="all bools, ints or strings"):
        extend.planner(print, {"size": (1, 2.0)})


def test_an_operator_stands_in_for_a_function():
    operator = harness.find("rms_norm")
    assert pickle.loads(pickle.dumps(operator)) is copy.deepcopy(operator) is operator
    names = "x weight eps axis device backend out config"
    assert list(inspect.signature(operator).parameters) == names.split()
    x = harness.random((2, 8))
    for args, keywords in (((), {}), ((x, None, 1e-6), {}), ((x,), {"x": x}), ((x,), {"epss": 1})):
        with pytest.raises(TypeError, match="rms_norm"):
            operator(*args, **keywords)
    assert operator(weight=None, x=x).tolist() == operator(x).tolist()
