#!/usr/bin/env python3
"""Time and memory for each object as an estate grows, with the built-in provider.

    tests/benchmarks/linear.py target/release/hectare wide 10000 100000 1000000

The shapes are the folders in shapes/, and `chain`: separate blocks, each reading the one before. A size runs as often
as fits in about ten seconds, five times at most, and the median counts.
"""

import argparse
import statistics
from pathlib import Path

from measure import Sample, heading, root, row

SHAPES = Path(__file__).parent / "shapes"
PHASES = {
    "plan": (["plan", "-out=plan"], "{} to add"),
    "apply": (["apply", "plan"], "{} added"),
    "replan": (["plan"], "No changes."),
    "destroy": (["destroy", "-auto-approve"], "{} destroyed"),
}


def files(shape: str, size: int) -> dict[str, str]:
    if shape == "chain":
        link = 'resource "terraform_data" "n{}" {{ input = terraform_data.n{}.id }}\n'
        return {"main.tf": 'resource "terraform_data" "n0" {}\n' + "".join(link.format(n, n - 1) for n in range(1, size))}
    found = {str(path.relative_to(SHAPES / shape)): path.read_text() for path in (SHAPES / shape).rglob("*.tf")}
    return {**found, "terraform.tfvars": f"size = {size}\n"}


def life(engine: str, shape: str, size: int) -> list[Sample]:
    samples = []
    with root(engine, files(shape, size)) as module:
        for arguments, summary in PHASES.values():
            samples.append(module.run(*arguments))
            module.expect(summary.format(size + 1 if shape == "map" else size))
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engine")
    parser.add_argument("shape", choices=["chain", *sorted(path.name for path in SHAPES.iterdir())])
    parser.add_argument("sizes", nargs="+", type=int)
    args = parser.parse_args()
    heading("shape", "objects", *(f"{phase}, µs each" for phase in PHASES), "peak KiB each")
    first: list[float] = []
    for size in args.sizes:
        lives: list[list[Sample]] = []
        while len(lives) < 5 and sum(sample.seconds for samples in lives for sample in samples) < 10:
            lives.append(life(args.engine, args.shape, size))
        each = [statistics.median(sample.seconds for sample in phase) / size * 1e6 for phase in zip(*lives)]
        first = first or each
        peaks = " / ".join(f"{max(sample.peak for sample in phase) / size / 1024:.1f}" for phase in zip(*lives))
        row(args.shape, f"{size:,}", *(f"{now:.1f} ({now / then:.2f}x)" for now, then in zip(each, first)), peaks)


if __name__ == "__main__":
    main()
