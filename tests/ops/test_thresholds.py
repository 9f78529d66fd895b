"""The JSON files of fitted numbers that the heuristics read through `Chooser`."""

import dataclasses
import itertools
import json
import re
from pathlib import Path

import pytest

import portable_kernels as pk
from portable_kernels.core import registry
from portable_kernels.ops.fem import planner as fem
from portable_kernels.ops.norm import planner as norm
from portable_kernels.ops.norm.planner.rules import generic
from portable_kernels.ops.roi_align import planner as roi_align
from portable_kernels.planning import thresholds
from portable_kernels.planning.thresholds import Chooser

FILES = {
    file: family
    for family in (norm, roi_align, fem)
    for file in sorted(Path(family.__file__).parent.rglob("*.json"))
}
each_file = pytest.mark.parametrize(
    "file", FILES, ids=lambda file: f"{file.parents[1].name}-{file.name}"
)


def rows_of(file):
    """Each row, with the name of the field that holds its values."""
    for section, rows in json.loads(file.read_text()).items():
        assert section in ("configs", "parameters", "backward_parameters")
        for row in rows:
            yield row, "config" if section == "configs" else "values"


def plan_many_calls():
    norms = [((4096, width), (1,)) for width in (1001, 8192, 2**17)]
    norms += [((4096, 64, 7, 7), (0, 2, 3))]
    norms += [((8, 64, 56, 56), (1,)), ((8, 64, 91, 91), (0, 2, 3)), ((2**20, 3), (0,))]
    for device in ("h100", "arc-a770", "mi250", "cpu"):
        for shape, axes in norms:
            x = pk.Spec(shape, "bfloat16")
            weight = pk.Spec(shape[-1], "bfloat16")
            pk.plan("mvn", x, axes=axes, device=device)
            pk.plan("mvn_backward", x, x, axes=axes, device=device)
            pk.plan("layer_norm_backward", x, x, weight, weight, device=device)
        x, boxes = pk.Spec((2, 256, 50, 76), "float32"), pk.Spec((500, 5), "float32")
        dy = pk.Spec((500, 256, 7, 7), "float32")
        pk.plan("roi_align", x, boxes, 7, sampling_ratio=2, device=device)
        pk.plan("roi_align_backward", x, dy, boxes, 7, device=device)
    pk.plan("roi_align_backward", x, dy, boxes, 7, device="h100", config={"splits": 4})
    pyramid = {"output_size": 7, "scales": (1 / 4, 1 / 8), "sampling_ratio": 0}
    pk.plan("multi_scale_roi_align", x, x, boxes, **pyramid, device="h100")
    for case in registry.cases_of(
        ["grid_elasticity", "mesh_elasticity", "element_operator"], typical=True
    ):
        for device in ("h100", "cpu"):
            pk.plan(case.op, *case.specs("float32", 2**20), **case.keywords, device=device)


@pytest.fixture(scope="module")
def known_facts():
    """For each key, the facts that the heuristics know when they look it up."""
    known = {}

    def recording(method):
        def look_up(self, key, *default, **facts):
            known.setdefault(key, set()).update(self.facts, facts)
            return method(self, key, *default, **facts)

        return look_up

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Chooser, "choose", recording(Chooser.choose))
        patch.setattr(Chooser, "fitted", recording(Chooser.fitted))
        plan_many_calls()
    return known


@each_file
def test_rows_are_well_formed(file):
    for row, field in rows_of(file):
        assert row[field], row
        assert set(row) <= {"when", field, "why"}, row
        for condition in row.get("when", {}).values():
            if isinstance(condition, dict):
                assert set(condition) <= {"<", "<=", ">", ">="}, row


@each_file
def test_config_rows_hold_entries_that_a_caller_could_pass(file):
    family = FILES[file]
    for row, field in rows_of(file):
        if field == "config":
            keys = {entry.name for entry in dataclasses.fields(family.PLANNER.config_type)}
            planner = family.PLANNER if set(row[field]) <= keys else family.BACKWARD_PLANNER
            planner.check_entries(dict(planner.overrides(row[field])))


@each_file
def test_every_value_is_read_and_every_condition_is_known_by_then(file, known_facts):
    """A misspelt name would otherwise make a row that never holds."""
    for row, field in rows_of(file):
        for key in row[field]:
            assert key in known_facts, row
            assert set(row.get("when", {})) <= known_facts[key], row


def chooser(rows, fixed=(), **facts):
    table = {}
    for when, values in rows:
        for field, key in itertools.product(("config", "values"), values):
            table.setdefault((field, key), []).append({"when": when, field: values})
    return Chooser(table, facts, dict(fixed))


@pytest.mark.parametrize(
    ("width", "dtype", "lanes"),
    [(512, "float16", 1), (513, "float16", 64), (1024, "bfloat16", 64), (1024, "float32", 32)],
)
def test_the_first_row_that_holds_decides(width, dtype, lanes):
    rows = [
        ({"vector": 8}, {"lanes": 8}),  # not chosen yet
        ({"width": {">": 512, "<=": 1024}, "dtype": ["float16", "bfloat16"]}, {"lanes": 64}),
        ({"width": 1024}, {"lanes": 32}),
    ]
    assert chooser(rows, width=width, dtype=dtype).choose("lanes", 1) == lanes


def test_a_row_gives_way_to_the_caller_as_a_whole():
    rows = [({}, {"lanes": 64, "vector": 4})]
    assert chooser(rows, {"vector": 4}).choose("lanes", 1) == 64
    assert chooser(rows, {"vector": 2}).choose("lanes", 1) == 1


def test_a_parameter_without_a_row_is_an_error():
    with pytest.raises(LookupError, match=re.escape("no row gives lanes for {'width': 3}")):
        chooser([({"width": 4}, {"lanes": 1})], width=3).fitted("lanes")


@pytest.mark.parametrize(
    ("shape", "axes", "entries"),
    [
        ((512, 3000), (1,), {"lanes": 64, "rows_per_group": 2, "cache": False}),
        ((32, 16, 33, 33), (0, 2, 3), {"runs": True, "lanes": 16}),
    ],
)
def test_a_tuned_config_can_be_pasted_as_a_row(monkeypatch, shape, axes, entries):
    def config(dtype, **more):
        return pk.plan("mvn", pk.Spec(shape, dtype), axes=axes, device="h100", **more).config

    tuned = config("float32", config=entries)
    nvidia = thresholds.read_json(generic.__package__, "nvidia.json")
    nvidia["configs"].insert(0, {"when": {"dtype": "float32"}, "config": tuned})
    shipped = thresholds.read_json

    def read_json(package, file):
        return nvidia if file == "nvidia.json" else shipped(package, file)

    monkeypatch.setattr(thresholds, "read_json", read_json)
    monkeypatch.setattr(generic, "read_thresholds", thresholds.read_thresholds.__wrapped__)
    assert config("float32") == tuned
    assert config("float16") != tuned


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"lanes": 0}, "lanes=0 must be at least 1"),
        ({"batch": 33}, "batch=33 must be from 1 to 32"),
        ({"vector": 3}, "vector=3 must be one of 1, 2, 4, 8, 16"),
    ],
)
def test_an_entry_is_held_to_the_values_that_its_key_declares(config, message):
    with pytest.raises(pk.InputError, match=f"config is impossible: {message}"):
        pk.plan("rms_norm", pk.Spec((8, 64), "float32"), device="h100", config=config)
