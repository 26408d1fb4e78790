"""What the benchmarks share: a folder to run an engine in, and the time and memory of one command."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20


@dataclass
class Sample:
    seconds: float
    own_cpu: float
    """Of the engine's process alone, in seconds."""
    provider_cpu: float
    peak: int
    """Of the largest process, in bytes."""


@dataclass
class Root:
    engine: str
    path: Path

    def run(self, *arguments: str) -> Sample:
        """The output goes to the file `log`. A command that fails ends the benchmark."""
        with (self.path / "log").open("wb") as log:
            start = time.monotonic()
            child = subprocess.Popen([self.engine, *arguments], cwd=self.path, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            # Until it is reaped, the system tells its own time apart from its children's.
            os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
            seconds = time.monotonic() - start
            fields = Path(f"/proc/{child.pid}/stat").read_text().rpartition(")")[2].split()
            _, status, usage = os.wait4(child.pid, 0)
        if status != 0:
            sys.exit(f"{self.log()[-2000:]}\nfailed: {' '.join(arguments)}")
        user, system, children_user, children_system = (int(field) / os.sysconf("SC_CLK_TCK") for field in fields[11:15])
        return Sample(seconds, user + system, children_user + children_system, usage.ru_maxrss * 1024)

    def log(self) -> str:
        """The end of what the last command printed."""
        with (self.path / "log").open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 65536))
            return log.read().decode(errors="replace")

    def expect(self, text: str) -> None:
        if text not in self.log():
            sys.exit(f"{self.log()[-2000:]}\nwrong result: expected {text!r}")


@contextmanager
def root(engine: str, files: dict[str, str]) -> Iterator[Root]:
    """An initialised root module in a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="benchmark-") as name:
        made = Root(os.path.abspath(shutil.which(engine) or sys.exit(f"no such engine: {engine}")), Path(name))
        for path, text in files.items():
            (made.path / path).parent.mkdir(exist_ok=True)
            (made.path / path).write_text(text)
        made.run("init")
        yield made


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    row(*cells)
    print("|---" * len(cells) + "|")
