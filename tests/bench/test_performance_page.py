"""Saved measurements, and the page, the README's table and the plot that are made of them."""

import json
import re
import runpy

import harness
import pytest

from portable_kernels.bench import measurements, selection
from portable_kernels.bench.measurements import Measurements, Result
from portable_kernels.core import registry
from portable_kernels.core.case import FASTEST

DOCS = harness.ROOT / "docs"
SAVED = sorted((DOCS / "measurements").glob("*.json"))
SCRIPT = runpy.run_path(str(DOCS / "performance.py"))


def result(op="mvn", model="", **peers):
    """It takes 1 ms of the device, and 2 ms in all. A baseline's two times are the same."""
    times = {name: ms * 1e-3 for name, ms in peers.items()}
    found = Result(op, "a case", (1,), "float32", 1000, 0.0, True, 1e-3, 2e-3, 2e6, None)
    found.peer_seconds, found.peer_wall_seconds, found.model = times, times, model
    return found


def save(path, results, is_gpu=True):
    run = Measurements("$\\x$", is_gpu, "1.0", {"torch": "2"}, {"driver": 1e9}, {}, results)
    path.write_text(json.dumps(run.to_dict()))
    return path


def test_the_docs_are_of_the_committed_measurements(tmp_path):
    image = harness.need("PIL.Image")
    blocks = SCRIPT["Blocks"](DOCS / "measurements")
    for page in SCRIPT["PAGES"]:
        text = page.read_text("utf-8")
        assert blocks.fill(re.sub(r"(<!-- /)", r"stale\n\1", text)) == text, "run make performance"
    blocks.plot(tmp_path / "a.png")
    with image.open(tmp_path / "a.png") as fresh, image.open(DOCS / "speedups.png") as committed:
        assert fresh.info["Description"] == committed.info["Description"], "run make performance"


def test_each_device_has_a_whole_run_and_the_page_has_each_operator():
    own = [n for n, op in registry.operators().items() if op.declaration.is_built_in]
    ops = {case.op for case in selection.listed_cases(own)}
    runs = [measurements.load(path) for path in SAVED if "-" not in path.stem]
    assert len({run.device for run in runs}) == len(runs) > 0
    for run in runs:
        assert ({r.op for r in run.results}, run.failures) == (ops, {})
    page = (DOCS / "performance.md").read_text("utf-8")
    assert set(re.findall(r"^\| `(\w+)` \|", page, re.M)) >= ops


def test_a_page_of_two_devices(tmp_path):
    gpu = [result("mvn", "big", torch=8, other=4), result("mvn", "small", torch=1.5)]
    gpu.append(result("mvn_backward", "big", torch=3))
    cpu = [result("mvn", "small", torch=0.5)]
    save(tmp_path / "GPU.json", gpu)
    save(tmp_path / "CPU.json", cpu, is_gpu=False)
    page = (
        "Before\n<!-- performance -->\nstale\n<!-- /performance -->\nBetween\n"
        "<!-- cases mvn -->\n<!-- /cases -->\n<!-- losses -->\n<!-- /losses -->\n"
    )
    lines = SCRIPT["Blocks"](tmp_path).fill(page).splitlines()
    assert "stale" not in lines
    assert set(lines) >= {
        "Before",
        "Between",
        "| `mvn` | 2.4x (1.5 to 4.0) | 3.0x | 0.50x |  |",
        "| `mvn` | big | 1,000 | 4.0x other | 2,000 | 2.0x |  |  |",
        "|  | small | 1,000 | 1.50x | 2,000 | **0.75x** | 1 | **0.50x** |",
        "- **GPU, by device time:** 0 of 3 cases.",
        "- **GPU, by wall time:** 1 of 3 cases; at worst `mvn` (0.75x).",
    }


def test_a_plot_of_saved_measurements(cli, tmp_path):
    harness.need("matplotlib")
    results = [result(torch=8, openvino=3), result(torch=2), result("layer_norm")]
    saved, picture = save(tmp_path / "a.json", results), tmp_path / "a.svg"
    assert cli("bench --from", saved, "--plot", picture)[0] == 0
    assert "2.4x" in picture.read_text()
    assert "nothing else" in cli("bench mvn --from", saved, "--plot", picture)[2]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"passed": true', '"passed": false', "wrong result"),
        ('"wall_seconds": 0.002', '"wall_seconds": "2"', "not what bench --json prints"),
        ('"seconds": 0.001', '"seconds": 0', "not positive"),
        ('"version": 1', '"version": 2', "has version 2"),
        ("kernels measurements", "kernels figures", "a suite's figures"),
        ('"version": 1, ', "", "not what bench --json prints"),
        ('"peer_seconds": {"torch": 0.002}', '"peer_seconds": {}', "no result that has a peer"),
    ],
)
def test_a_damaged_file(cli, tmp_path, old, new, message):
    harness.need("matplotlib")
    saved = save(tmp_path / "a.json", [result(torch=2)])
    saved.write_text(saved.read_text().replace(old, new))
    status, _, errors = cli("bench --from", saved, "--plot", tmp_path / "a.png")
    assert (status, message in errors) == (2, True)


def test_a_missed_target_is_slow():
    found = result(torch=2)
    found.speedups = {"torch": 2.0, FASTEST: 2.0}
    for target, speedup_target, verdict in (
        (0.4, 1.5, "ok"),
        (0.6, None, "slow"),
        (None, 3, "slow"),
    ):
        found.target, found.speedup_target = target, speedup_target
        assert found.verdict == verdict
