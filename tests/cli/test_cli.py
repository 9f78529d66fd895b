"""The command line."""

import json
import sys

import harness
import numpy as np
import pytest

import portable_kernels as pk
from portable_kernels.core.registry import operators


def test_info(cli):
    status, text, _ = cli("info")
    assert status == 0
    assert all(word in text for word in [*operators(), *(device.name for device in pk.devices())])
    report = json.loads(cli("info --json --device arc-a770")[1])
    assert [device["profile"]["fp64"] for device in report["devices"]] == [False]
    assert {plan["device"] for plan in report["plans"]} == {"arc-a770"}


def test_plan(cli):
    line = "plan mvn --shape 8,64,112,112 --axes 2,3 --dtype bfloat16 --device h100"
    wanted = pk.plan("mvn", pk.Spec((8, 64, 112, 112), "bfloat16"), (2, 3), device="h100")
    assert json.loads(cli(line, "--json")[1]) == wanted.to_dict()
    assert wanted.reason in cli(line)[1]
    assert json.loads(cli(line, "--json", "--config", '{"lanes": 64}')[1])["origin"] == "override"


def test_plan_of_roi_align(cli):
    line = "plan roi_align --shape 2,64,50,75 --device arc-b580 --json --boxes 900"
    x, boxes = pk.Spec((2, 64, 50, 75), "float32"), pk.Spec((900, 5), "float32")
    wanted = pk.plan("roi_align", x, boxes, (14, 7), sampling_ratio=2, device="arc-b580")
    assert json.loads(cli(line + " --output-size 14,7 --sampling-ratio 2")[1]) == wanted.to_dict()
    assert wanted.config["transpose"]
    assert not json.loads(cli(line, "--channels-last")[1])["config"]["transpose"]
    assert json.loads(cli(line, "--backward")[1])["launches"][0]["kernel"] == "roi_backward"


def test_plan_of_the_spectral_convolution(cli):
    line = "plan spectral_conv --shape 512,16,128 --dtype complex64 --device h100 --json"
    x, weight = pk.Spec((512, 16, 128), "complex64"), pk.Spec((16, 8), "complex64")
    wanted = pk.plan("spectral_conv", x, weight, modes=64, output_shape=96, device="h100")
    found = cli(line + " --modes 64 --shared --out-channels 8 --output-shape 96")[1]
    assert json.loads(found) == wanted.to_dict()
    assert json.loads(cli(line, "--backward")[1])["op"] == "spectral_conv_backward"


def test_plan_of_the_complex_convolution(cli):
    line = "plan complex_conv2d --shape 8,64,56,56 --channels-last --device h100 --json"
    shapes = (8, 64, 56, 56), (96, 32, 3, 5)
    specs = (pk.Spec(shape, "complex64", channels_last=True) for shape in shapes)
    wanted = pk.plan(
        "complex_conv2d", *specs, None, 2, (1, 2), 3, 2, precision="tf32", device="h100"
    )
    more = " --out-channels 96 --kernel-size 3,5 --stride 2 --padding 1,2 --dilation 3 --groups 2"
    assert json.loads(cli(line + more + " --precision tf32")[1]) == wanted.to_dict()
    assert json.loads(cli(line, "--backward", "--padding", "same")[1])["op"].endswith("backward")


def test_the_finite_element_operators(cli):
    harness.need("scipy")
    plan = json.loads(
        cli("plan element_operator --shape 20,10,5 --atomics --device h100 --json")[1]
    )
    assert [launch["kernel"] for launch in plan["launches"]] == ["element_clear", "element_scatter"]
    assert cli("check grid_elasticity element_operator")[0] == 0


@pytest.mark.slow
def test_check(cli):
    status, text, _ = cli("check layer_norm --json")
    report = json.loads(text)
    assert (status, report["passed"]) == (0, True)
    assert {result["op"] for result in report["results"]} == {"layer_norm"}
    assert "checks pass" in cli("check layer_norm")[1]


def test_a_wrong_result_fails(cli, monkeypatch):
    monkeypatch.setattr(harness.find("rms_norm"), "reference", lambda x, weight: np.zeros(x.shape))
    status, text, _ = cli("check rms_norm")
    assert status == 1
    assert "FAIL" in text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plan softmax --shape 4,4", "no operator 'softmax'"),
        ("plan rms_norm --shape 4,4 --modes 2", "--modes is for spectral_conv"),
        ("plan rms_norm --shape 4,4 --stride 2", "--stride is for complex_conv1d, complex_conv2d"),
        ("plan complex_conv2d --shape 4,4", "input has shape"),
        ("plan spectral_conv --shape 4,4,8,8 --modes 2,2,2", "--modes="),
        ("plan rms_norm --shape 4,a", "--shape '4,a'"),
        ("plan rms_norm --shape 4,4 --dtype int8", "int8"),
        ("plan rms_norm --shape 4,4 --axes 1", "axes"),
        ("plan rms_norm --shape 4,4 --config lanes", "JSON"),
        ("plan rms_norm", "--shape"),
        ("plan rms_norm --shape 4,4 --boxes 0", "--boxes is for roi_align"),
        ("plan roi_align --shape 4,4", "four axes"),
        ("plan roi_align --shape 1,4,4,4 --output-size 1,2,3", "output_size"),
        ("plan roi_align --shape 1,4,4,4 --mode max --backward", "no backward"),
        ("plan grid_elasticity --shape 4,4", "along x, y and z"),
        ("plan grid_elasticity --shape 4,4,4 --atomics", "--atomics is for"),
        ("info --device [/red]", "[/red]"),
        ("check --backend metal", "metal"),
    ],
)
def test_bad_input(cli, line, message):
    status, text, errors = cli(line)
    assert (status, text) == (2, "")
    assert message in errors


def test_python_dash_m():
    done = harness.run(
        [sys.executable, "-m", "portable_kernels", "plan", "nothing", "--shape", "1"]
    )
    assert done.returncode == 2
    assert len(done.stderr.splitlines()) == 1
