"""Prints the tables of docs/performance.md from scripts/bench's files, and draws its chart.

Needs matplotlib.
"""

import argparse
import csv
from pathlib import Path

from matplotlib import pyplot

SQUARE, WIDE = "8192x8192", "4096x14336"
DTYPES = ("bf16", "f16", "f32")
SWEPT_MODES = ("rowwise", "both-swizzled", "dequantize-rowwise")
SWEPT_SHAPES = (
    *("1024x1024", "2048x2048", "4096x4096", "4096x8192", WIDE),
    *("4096x16384", SQUARE, "16384x4096"),
)
ROUTINGS = {
    "One group": "both-swizzled",
    "Even": "both-swizzled-256-even",
    "Ragged": "both-swizzled-256-groups",
    "Skewed": "both-swizzled-256-skewed",
    "Ragged, counts on the device": "both-swizzled-256-on-device",
}


class Results:
    def __init__(self, path: Path):
        with path.open() as file:
            rows = [row for row in csv.reader(file) if row[0][0] != "#" and row[0] != "mode"]
        self.of_copy = {tuple(row[:4]): float(row[6]) for row in rows}
        self.microseconds = {tuple(row[:4]): float(row[4]) for row in rows}

    def modes(self, shape: str) -> list[str]:
        return list(dict.fromkeys(key[0] for key in self.of_copy if key[1] == shape))

    def cell(self, mode: str, shape: str, dtype="bf16", element="e4m3") -> str:
        value = self.of_copy.get((mode, shape, dtype, element))
        return "" if value is None else f"{value:.3f}"


def print_table(heads: list[str], rows: list[list[str]]) -> None:
    for row in [heads, ["---"] * len(heads), *rows]:
        print("|", " | ".join(row), "|")
    print()


def print_modes(mxq: Results, torchao: Results) -> None:
    types = [*((dtype, "e4m3") for dtype in DTYPES), ("bf16", "e5m2")]
    rows = []
    for shapes in (SQUARE, WIDE), ("65536x7168",), ("8192x8191",):
        for mode in mxq.modes(shapes[0]):
            if "-256-" in mode and len(shapes) > 1:
                continue
            name = f"`{mode}`" if len(shapes) > 1 else f"`{mode}`, {shapes[0]}"
            cells = [" / ".join(mxq.cell(mode, shape, *kind) for shape in shapes) for kind in types]
            integer = mxq.cell(mode, shapes[0], element="e4m3fnuz")
            peer = torchao.cell(mode, shapes[0])
            rows.append([name, *cells, integer, peer])
    others = ["bf16 to e5m2", "bf16 to e4m3fnuz", "torchao, bf16"]
    print_table(["Mode", *DTYPES, *others], rows)


def print_sizes(mxq: Results, torchao: Results) -> None:
    rows = [
        [shape, dtype]
        + [
            f"{mxq.cell(mode, shape, dtype)} / {torchao.cell(mode, shape, dtype)}"
            for mode in SWEPT_MODES
        ]
        for dtype in DTYPES
        for shape in SWEPT_SHAPES
    ]
    print_table(["Shape", "Type", *(f"`{mode}`" for mode in SWEPT_MODES)], rows)


def print_groups(mxq: Results) -> None:
    def cell(mode: str, rows: int) -> str:
        key = (mode, f"{rows}x7168", "bf16", "e4m3")
        return f"{mxq.microseconds[key]:.1f} ({mxq.of_copy[key]:.2f})"

    print_table(
        ["Rows", *ROUTINGS],
        [
            [str(rows), *(cell(mode, rows) for mode in ROUTINGS.values())]
            for rows in (512, 2048, 8192, 32768)
        ],
    )


def print_cpu(cpu: Results) -> None:
    shape = "8192x4096"
    rates = {mode: cpu.of_copy[mode, shape, "bf16", "e4m3"] for mode in cpu.modes(shape)}
    print_table(
        ["Mode", "Of a copy"], [[f"`{mode}`", f"{rate:.2f}"] for mode, rate in rates.items()]
    )


def draw_chart(mxq: Results, torchao: Results, path: Path) -> None:
    modes = torchao.modes(SQUARE)
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "mxq"})
    figure, axes = pyplot.subplots(figsize=(8, 5), layout="constrained")
    for name, results, shift, color in [
        ("mxq", mxq, -0.2, "#1f6fb4"),
        ("torchao, compiled", torchao, 0.2, "#b8b8b8"),
    ]:
        values = [results.of_copy[mode, SQUARE, "bf16", "e4m3"] for mode in modes]
        places = [place + shift for place in range(len(modes))]
        axes.barh(places, values, height=0.4, label=name, color=color)
    axes.axvline(1, color="black", linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(modes)), modes)
    axes.set_xlabel(f"Fraction of a device copy's rate ({SQUARE}, bf16)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="what scripts/bench wrote; the chart goes there")
    folder = parser.parse_args().folder
    mxq, torchao, cpu = (Results(folder / f"{name}.csv") for name in ("mxq", "torchao", "cpu"))
    print_modes(mxq, torchao)
    print_sizes(mxq, torchao)
    print_groups(mxq)
    print_cpu(cpu)
    draw_chart(mxq, torchao, folder / "performance.svg")


if __name__ == "__main__":
    main()
