"""Writes the tables of performance.md and of the README, and speedups.png, from measurements/.

A table lies between the lines `<!-- KIND ARGUMENT... -->` and `<!-- /KIND -->` of a page, and the
method of `Blocks` with that name writes it. A file's name heads its columns.
"""

import json
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

from portable_kernels.bench.measurements import FIGURES, Result, load

DOCS = Path(__file__).parent
PAGES = (DOCS / "performance.md", DOCS.parent / "README.md")
_BLOCK = re.compile(r"^(<!-- (\w+)\b(.*) -->\n)(?s:.*?)^(<!-- /\2 -->)$", re.M)
_SHOWN = re.compile(
    r"(\w+: )?(milli)?(seconds|speed-up( on two)?)|bytes for .*|share of the memory"
)
_ORDER = (
    "rms_norm",
    "add_rms_norm",
    "layer_norm",
    "mvn",
    "fused_norm",
    "add_layer_norm",
    "group_norm",
    "rms_norm_quant",
    "roi_align",
    "multi_scale_roi_align",
    "spectral_conv",
    "complex_conv1d",
    "complex_conv2d",
    "complex_conv3d",
    "complex_conv_transpose1d",
    "complex_conv_transpose2d",
    "complex_conv_transpose3d",
    "mesh_elasticity",
    "grid_elasticity",
    "element_operator",
)


class Blocks:
    """The text of each kind of block, for a folder of what `bench --json` prints."""

    def __init__(self, folder: Path) -> None:
        files = {path: json.loads(path.read_bytes()) for path in sorted(folder.glob("*.json"))}
        suites = {path: file for path, file in files.items() if file["format"] == FIGURES}
        runs = [(path.stem, load(path)) for path in files if path not in suites]
        for _, run in runs:
            run.results.sort(key=lambda r: (_ORDER.index(_forward_op(r)), r.op))
        # GPUs come first, and their runs give the cases' order, since a CPU leaves some out.
        self._runs = dict(sorted(runs, key=lambda pair: not pair[1].is_gpu))
        self._results = [result for run in self._runs.values() for result in run.results]
        names = {run.device: name for name, run in self._runs.items()}
        self._figures = [
            {**figure, "device": names.get(file["device"], path.stem)}
            for path, file in suites.items()
            for figure in file["results"]
        ]

    def plot(self, path: Path) -> None:
        """Draws the speed-ups."""
        from portable_kernels.bench.plot import plot_speedups

        plot_speedups(list(self._runs.values()), path)

    def fill(self, text: str) -> str:
        """The page with each block written afresh."""

        def block(match: re.Match[str]) -> str:
            start, kind, arguments, end = match.groups()
            return f"{start}\n{getattr(self, kind)(arguments.split())}\n{end}"

        return _BLOCK.sub(block, text)

    def performance(self, _: Sequence[str]) -> str:
        """Each operator's speed-ups: their geometric mean, and from the least to the most."""
        columns = [(name, way) for name in self._runs for way in ("forward", "backward")]
        rows = []
        for op in dict.fromkeys(map(_of_any_rank, self._results)):
            row = [f"`{op}`"]
            for name, way in columns:
                results = [r for r in self._runs[name].results if _of_any_rank(r) == op]
                own = [r for r in results if r.op.endswith("_backward") == (way == "backward")]
                row.append(_spread([r.speedup for r in own if r.speedup]))
            rows.append(row)
        header = ["speed-up over the fastest baseline", *map(", ".join, columns)]
        return _table(header, rows)

    def machines(self, _: Sequence[str]) -> str:
        """Each device with its software."""
        rows = []
        for name, run in self._runs.items():
            copy = f"{max(run.copy_bandwidths.values()) / 1e9:,.0f} GB/s"
            libraries = ", ".join(map(" ".join, run.peers.items()))
            rows.append([name, run.device, run.driver, run.backend, copy, libraries])
        return _table(["name", "device", "driver", "backend", "copy", "baselines"], rows)

    def cases(self, ops: Sequence[str]) -> str:
        """A row for each case of these operators, with each device's columns."""
        header, cells = ["operator", "case"], []
        for name, run in self._runs.items():
            header += (
                [f"{name}, µs", "speed-up", "wall, µs", "speed-up"]
                if run.is_gpu
                else [f"{name}, ms", "speed-up"]
            )
            cells.append({_key(r): _cells(r, run.is_gpu) for r in run.results})
        rows, last = [], None
        for op in ops:
            for key in dict.fromkeys(_key(r) for r in self._results if _forward_op(r) == op):
                row = [f"`{key[0]}`" if key[0] != last else "", key[1]]
                for run, own in zip(self._runs.values(), cells, strict=True):
                    row += own.get(key, [""] * (4 if run.is_gpu else 2))
                rows.append(row)
                last = key[0]
        return _table(header, rows)

    def losses(self, _: Sequence[str]) -> str:
        """For each device and clock, the operators that lose a case, with their least speed-up."""
        lines = []
        for name, run in self._runs.items():
            clocks = {"device time": lambda r: r.speedup} if run.is_gpu else {}
            for clock, ratio in (clocks | {"wall time": _wall_speedup}).items():
                lost: dict[str, list[float]] = {}
                ratios = [(r.op, ratio(r)) for r in run.results if r.peer_seconds]
                for op, speedup in ratios:
                    if speedup is not None and _is_loss(speedup):
                        lost.setdefault(op, []).append(speedup)
                count = f"{sum(map(len, lost.values()))} of {len(ratios)} cases"
                worst = [f"`{op}` ({_ratio(min(own))})" for op, own in lost.items()]
                named = f"; at worst {', '.join(worst)}" if worst else ""
                lines.append(f"- **{name}, by {clock}:** {count}{named}.\n")
        return "".join(lines)

    def figures(self, cases: Sequence[str]) -> str:
        """A row for each time, speed-up and memory of ours, in these cases of a suite."""
        shown = [f for f in self._figures if _SHOWN.fullmatch(f["name"])]
        figures = [figure for figure in shown if figure["case"] in cases]
        devices = list(dict.fromkeys(figure["device"] for figure in figures))
        values: dict[tuple[str, str], dict[str, str]] = {}
        for f in figures:
            values.setdefault((f["case"], f["name"]), {})[f["device"]] = _number(f["value"])
        rows = [
            [f"`{case}`", figure, *(own.get(name, "") for name in devices)]
            for (case, figure), own in values.items()
        ]
        return _table(["case", "figure", *devices], rows)

    def models(self, options: Sequence[str]) -> str:
        """A row for each model of `bench models`, with its ratio, and unless "brief" its time."""
        cells: dict[str, dict[str, list[str]]] = {}
        for f in self._figures:
            step, _unit, unit = f["name"].partition(": ")
            if step in ("inference", "training") and not (unit == "ms" and "brief" in options):
                cell = cells.setdefault(f["case"], {}).setdefault(f"{f['device']}, {step}", [])
                cell.append((_number if unit == "ms" else _marked)(f["value"]))
        columns = list(dict.fromkeys(column for row in cells.values() for column in row))
        columns.sort(key=lambda column: column.startswith("CPU"))
        rows = [[key, *(", ".join(row[c]) for c in columns)] for key, row in cells.items()]
        return _table(["model", *columns], rows)

    def calls(self, cases: Sequence[str]) -> str:
        """A column for each shape of these cases of `bench calls`, with our time and the ratio."""
        cells: dict[tuple[str, ...], dict[str, list[str]]] = {}
        for f in self._figures:
            is_shown = f["shape"] and "baseline" not in f["name"]
            if f["case"].replace(" ", "_") in cases and is_shown:
                subject, unit = f["name"].split(": ")
                formats = {"µs": _number, "speed-up": _marked}
                row = cells.setdefault((f["device"], f["case"], subject), {})
                row.setdefault(" x ".join(map(str, f["shape"])), []).append(
                    formats.get(unit, _ratio)(f["value"])
                )
        shapes = list(dict.fromkeys(shape for row in cells.values() for shape in row))
        rows = [[*key, *(", ".join(row.get(s, [])) for s in shapes)] for key, row in cells.items()]
        return _table(["device", "case", "call", *shapes], rows)


def _forward_op(result: Result) -> str:
    return result.op.removesuffix("_backward")


def _of_any_rank(result: Result) -> str:
    """Convolutions of one, two and three axes share a row."""
    return re.sub(r"\dd$", "Nd", _forward_op(result))


def _wall_speedup(result: Result) -> float | None:
    ratios = [time / result.wall_seconds for time in result.peer_wall_seconds.values()]
    return min(ratios, default=None)


def _key(result: Result) -> tuple[str, str]:
    return result.op, result.model or f"{result.case}, {result.dtype}"


def _cells(r: Result, is_gpu: bool) -> list[str]:
    over = f"{_marked(r.speedup)} {r.fastest_peer}".removesuffix(" torch") if r.fastest_peer else ""
    if not is_gpu:
        return [_number(r.seconds * 1e3), over]
    return [
        _number(r.seconds * 1e6),
        over,
        _number(r.wall_seconds * 1e6),
        _marked(_wall_speedup(r)),
    ]


def _is_loss(speedup: float) -> bool:
    return round(speedup, 2) < 1


def _marked(speedup: float | None) -> str:
    if speedup is None:
        return ""
    return f"**{_ratio(speedup)}**" if _is_loss(speedup) else _ratio(speedup)


def _ratio(speedup: float) -> str:
    return f"{speedup:.2f}x" if speedup < 2 else f"{speedup:.1f}x"


def _spread(speedups: Sequence[float]) -> str:
    if len(speedups) < 2:
        return "".join(map(_ratio, speedups))
    mean = statistics.geometric_mean(speedups)
    return f"{_ratio(mean)} ({min(speedups):.1f} to {max(speedups):.1f})"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = ("| " + " | ".join(row) + " |\n" for row in (header, *rows))
    return head + "|---" * len(header) + "|\n" + "".join(body)


if __name__ == "__main__":
    blocks = Blocks(DOCS / "measurements")
    for page in PAGES:
        page.write_text(blocks.fill(page.read_text("utf-8")), "utf-8")
    blocks.plot(DOCS / "speedups.png")
