#!/usr/bin/env python3
"""Benchmarks with the real null provider.

    tests/benchmarks/providers.py floor target/release/hectare 10000     whose CPU time it is, in each phase
    tests/benchmarks/providers.py changed target/release/hectare 100000  -refresh=changed beside a full plan
    tests/benchmarks/providers.py leak target/release/hectare 200000     the largest that the provider grows
"""

import argparse
import json
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from measure import MIB, Root, heading, root, row

MAIN = """
variable "size" { type = number }
variable "first" { default = "old" }
resource "null_resource" "node" {
  count    = var.size
  triggers = { index = count.index, name = count.index == 0 ? var.first : format("node-%06d", count.index) }
}
"""


def floor(module: Root) -> None:
    heading("phase", "seconds", "CPU s of the provider", "CPU s of the engine")
    phases = {"plan": ["plan", "-out=plan"], "apply": ["apply", "plan"], "replan": ["plan"], "destroy": ["destroy", "-auto-approve"]}
    for phase, arguments in phases.items():
        sample = module.run(*arguments)
        row(phase, f"{sample.seconds:.2f}", f"{sample.provider_cpu:.2f}", f"{sample.own_cpu:.2f}")


def changed(module: Root) -> None:
    def plan(*flags: str) -> tuple[float, object]:
        seconds = module.run("plan", "-var=first=new", "-out=plan", *flags).seconds
        module.expect("1 to add, 0 to change, 1 to destroy")
        shown = subprocess.run([module.engine, "show", "-json", "plan"], cwd=module.path, check=True, capture_output=True)
        return seconds, json.loads(shown.stdout)["resource_changes"]

    module.run("apply", "-auto-approve")
    (quick, few), (full, every) = plan("-refresh=changed"), plan()
    if few != every:
        sys.exit("wrong result: the two plans have different changes")
    heading("full plan", "-refresh=changed", "ratio")
    row(f"{full:.2f} s", f"{quick:.2f} s", f"{full / quick:.1f}x")


def leak(module: Root) -> None:
    peaks: dict[str, int] = {}
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            for process in Path("/proc").glob("[0-9]*"):
                with suppress(OSError, IndexError):
                    if (process / "cwd").readlink() == module.path and "provider" in (process / "exe").readlink().name:
                        peaks[process.name] = int((process / "status").read_text().split("VmHWM:")[1].split()[0]) * 1024

    threading.Thread(target=watch, daemon=True).start()
    module.run("apply", "-auto-approve")
    done.set()
    heading("provider processes", "the largest")
    row(len(peaks), f"{max(peaks.values()) / MIB:.0f} MiB")


def main() -> None:
    benchmarks = {benchmark.__name__: benchmark for benchmark in (floor, changed, leak)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("engine")
    parser.add_argument("size", type=int)
    args = parser.parse_args()
    with root(args.engine, {"main.tf": MAIN, "terraform.tfvars": f"size = {args.size}\n"}) as module:
        benchmarks[args.benchmark](module)


if __name__ == "__main__":
    main()
