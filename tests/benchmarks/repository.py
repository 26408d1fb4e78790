#!/usr/bin/env python3
"""What a large repository costs a cluster's runs, beside a repository that holds only the root module.

    tests/benchmarks/repository.py target/release/hectare            20,000 files of 200 MB in all
    tests/benchmarks/repository.py target/release/hectare 2000       a tenth of that

It starts etcd, a coordinator and a worker on loopback. hectare-coordinator and hectare-worker must lie beside the engine.
"""

import argparse
import base64
import json
import os
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from measure import Root, heading, row

FILE_BYTES = 10_000
ROUNDS = 15
ROOTS = 50
TASKS = 100

MAINS = {
    "built-in provider only": 'resource "terraform_data" "a" { input = file("../../config.yaml") }',
    "`local_file`": 'resource "local_file" "a" {\n  filename = "out"\n  source   = "../../config.yaml"\n}',
}
# Each waits for the one before, so that no two share a look at the files.
CHAIN = "\n".join(
    f'resource "terraform_data" "n{n}" {{\n  depends_on = [{f"terraform_data.n{n - 1}" if n else ""}]\n'
    f'  provisioner "local-exec" {{ command = "echo {n} > out" }}\n}}'
    for n in range(TASKS)
)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class Counter:
    """Passes connections on to a port, and counts the bytes that go there."""

    def __init__(self, target: int) -> None:
        self.sent = 0
        self.server = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self.serve, args=[target], daemon=True).start()

    def serve(self, target: int) -> None:
        while True:
            client = self.server.accept()[0]
            upstream = socket.create_connection(("127.0.0.1", target))
            threading.Thread(target=self.copy, args=[client, upstream, 1], daemon=True).start()
            threading.Thread(target=self.copy, args=[upstream, client, 0], daemon=True).start()

    def copy(self, source: socket.socket, sink: socket.socket, weight: int) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.sent += weight * len(data)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def wait_for(*command: str, text: str) -> None:
    deadline = time.monotonic() + 30
    while text not in subprocess.run(command, capture_output=True, text=True, check=False).stdout:
        if time.monotonic() > deadline:
            raise SystemExit(f"not ready in 30 s: {' '.join(command)}")
        time.sleep(0.2)


@contextmanager
def cluster(engine: str, folder: Path) -> Iterator[tuple[int, str]]:
    """Gives the coordinator's port and etcd's URL. The environment points at it meanwhile."""
    port = free_port()
    etcd = f"http://127.0.0.1:{free_port()}"
    for name in ["HECTARE_TOKEN", "HECTARE_WORKER_TOKEN", "HECTARE_STATE_KEY"]:
        os.environ[name] = base64.b64encode(os.urandom(32)).decode()
    os.environ["HECTARE_COORDINATOR"] = f"http://127.0.0.1:{port}"
    with ExitStack() as stack:

        def start(*command: str) -> None:
            process = stack.enter_context(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)

        start("etcd", f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}", f"--listen-peer-urls=http://127.0.0.1:{free_port()}")
        wait_for("etcdctl", "--endpoints", etcd, "endpoint", "status", text=etcd)
        start(f"{engine}-coordinator", "--listen", f"127.0.0.1:{port}", "--etcd", etcd)
        start(f"{engine}-worker", "--name", "w1", "--work-dir", "w1")
        wait_for(engine, "workers", text="w1")
        yield port, etcd


def repository(top: Path, files: int, roots: dict[str, str]) -> Path:
    """Its files are random, so that they neither compress nor repeat."""
    contents = {"config.yaml": b"size: small\n", ".gitignore": b".terraform\nlog\n"}
    contents |= {f"roots/{name}/main.tf": main.encode() for name, main in roots.items()}
    contents |= {f"services/s{n // 500}/package{n // 20}/file{n}.go": os.urandom(FILE_BYTES) for n in range(files)}
    for path, content in contents.items():
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        (top / path).write_bytes(content)
    subprocess.run("git init -q && git -c core.compression=0 add -A", shell=True, cwd=top, check=True)
    return top


def run(root: Root, *arguments: str) -> float:
    os.environ["HECTARE_STATE"] = "/".join(root.path.parts[-3:])
    return root.run(*arguments).seconds


def stored(etcd: str) -> int:
    status = subprocess.run(["etcdctl", "--endpoints", etcd, "endpoint", "status", "-w", "json"], capture_output=True, check=True)
    return int(json.loads(status.stdout)[0]["Status"]["dbSize"])


def compare(title: str, small: Root, large: Root, rounds: int, *arguments: str) -> None:
    samples = [(run(small, *arguments), run(large, *arguments)) for _ in range(rounds + 1)][1:]
    alone, among = (statistics.median(column) for column in zip(*samples, strict=True))
    row(title, f"{alone * 1000:.0f} ms", f"{among * 1000:.0f} ms", f"{among / alone:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engine", type=os.path.abspath)
    parser.add_argument("files", type=int, nargs="?", default=20_000)
    options = parser.parse_args()
    timed = {f"timed{index}": text for index, text in enumerate(MAINS.values())} | {"chain": CHAIN}
    many = {f"root{n}": timed["timed0"] for n in range(ROOTS)}
    with tempfile.TemporaryDirectory(prefix="benchmark-") as name, cluster(options.engine, Path(name)) as (port, etcd):
        small = repository(Path(name, "small"), 0, timed)
        large = repository(Path(name, "large"), options.files, timed | many)

        def root(top: Path, module: str) -> Root:
            return Root(options.engine, top / "roots" / module)

        first = run(root(large, "root0"), "plan")
        one = stored(etcd)
        for module in many:
            run(root(large, module), "plan")
        heading("first plan", "etcd after one root", f"after {ROOTS}", "ratio")
        row(f"{first:.1f} s", f"{one / 1e6:.1f} MB", f"{stored(etcd) / 1e6:.1f} MB", f"{stored(etcd) / one:.2f}x")

        heading("median of", "alone in its repository", f"among {options.files} files", "ratio")
        for title, module in zip(MAINS, timed, strict=False):
            compare(f"A further plan: {title}", root(small, module), root(large, module), ROUNDS, "plan")
        replaced = [f"-replace=terraform_data.n{n}" for n in range(TASKS)]
        compare(f"An apply of {TASKS} provisioners in turn", root(small, "chain"), root(large, "chain"), 3, "apply", "-auto-approve", *replaced)

        counter = Counter(port)
        os.environ["HECTARE_COORDINATOR"] = f"http://127.0.0.1:{counter.server.getsockname()[1]}"
        (large / "config.yaml").write_text("size: large\n")
        edited = root(large, "timed0")
        run(edited, "plan")
        edited.expect("size: large")
        heading("sent by a further plan, after an edit")
        row(f"{counter.sent / 1000:.0f} kB")


if __name__ == "__main__":
    main()
