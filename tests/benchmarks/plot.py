#!/usr/bin/env python3
"""Draws time against size, as SVG, from the tables that tests/bin/race printed for one estate at several sizes.

    for size in 100 1000 10000; do tests/bin/race --estate wide --size $size ENGINE...; done | tests/benchmarks/plot.py

A point is the sum of the phases. Where an engine passed the cap it is hollow, and a lower bound.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Iterable
from html import escape

LEFT, RIGHT, TOP, BOTTOM = 70, 600, 40, 340
COLOURS = ["#1b7f4b", "#b8860b", "#6f42c1", "#555555"]

Curves = dict[str, dict[int, float]]
Capped = set[tuple[str, int]]


def read(lines: Iterable[str]) -> tuple[Curves, Capped, str]:
    curves: Curves = defaultdict(lambda: defaultdict(float))
    capped: Capped = set()
    engines: list[str] = []
    estate, phases = "", {}
    for line in lines:
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if len(cells) < 4 or cells[0] == "---":
            continue
        if cells[0] == "estate":
            engines = cells[2:-1]
            continue
        estate, size = cells[0].split()
        phases[cells[1]] = True
        for engine, cell in zip(engines, cells[2:-1]):
            if cell.startswith(">"):
                capped.add((engine, int(size)))
            if cell != "not reached":
                curves[engine][int(size)] += float(cell.removeprefix(">").split()[0])
    return curves, capped, f"{estate}: {' + '.join(phases)}"


def decades(values: list[float]) -> range:
    return range(math.floor(math.log10(min(values))), math.ceil(math.log10(max(values))) + 1)


def place(value: float, axis: range, start: int, end: int) -> int:
    return round(start + (end - start) * (math.log10(value) - axis[0]) / max(1, len(axis) - 1))


def draw(curves: Curves, capped: Capped, title: str) -> Iterable[str]:
    sizes = decades([size for curve in curves.values() for size in curve])
    times = decades([time for curve in curves.values() for time in curve.values()])
    yield '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 390" font-family="sans-serif" font-size="13">'
    yield f'<rect width="720" height="390" fill="white"/><text x="{LEFT}" y="22" font-weight="bold">{escape(title)}</text>'
    for power in sizes:
        x = place(10**power, sizes, LEFT, RIGHT)
        yield f'<path d="M{x} {TOP}V{BOTTOM}" stroke="#ddd"/><text x="{x}" y="{BOTTOM + 18}" text-anchor="middle">{10**power:,}</text>'
    for power in times:
        y = place(10**power, times, BOTTOM, TOP)
        yield f'<path d="M{LEFT} {y}H{RIGHT}" stroke="#ddd"/><text x="{LEFT - 8}" y="{y + 4}" text-anchor="end">{10**power:g} s</text>'
    yield f'<text x="{(LEFT + RIGHT) // 2}" y="{BOTTOM + 40}" text-anchor="middle">objects</text>'
    for rank, ((engine, curve), colour) in enumerate(zip(curves.items(), COLOURS)):
        points = [(place(size, sizes, LEFT, RIGHT), place(time, times, BOTTOM, TOP)) for size, time in sorted(curve.items())]
        yield f'<polyline points="{" ".join(f"{x},{y}" for x, y in points)}" fill="none" stroke="{colour}" stroke-width="2"/>'
        for size, (x, y) in zip(sorted(curve), points):
            yield f'<circle cx="{x}" cy="{y}" r="4" stroke="{colour}" fill="{"white" if (engine, size) in capped else colour}"/>'
        yield f'<text x="{RIGHT + 20}" y="{TOP + 12 + 20 * rank}" fill="{colour}">&#9679; {escape(engine)}</text>'
    yield "</svg>"


if __name__ == "__main__":
    print("\n".join(draw(*read(sys.stdin))))
