"""Runs one measurement at a time, and checks by zipc's counters who carried the bytes."""

import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ZIPC = "zipc,self"
STOCK_SETTINGS = ("sm,self", "posix,self")
TIMEOUT_SECONDS = 900
MIB = 1 << 20


class BenchmarkError(Exception):
    """A run failed, or its result does not count."""


@dataclass(frozen=True)
class Perftest:
    """One run of ucx_perftest."""

    test: str
    size: int
    iterations: int
    one_process: bool = False

    def arguments(self) -> list[str]:
        warmup = max(1, self.iterations // 10)
        words = ["-t", self.test, "-s", str(self.size), "-n", str(self.iterations)]
        words += ["-w", str(warmup), "-f", "-v"]
        if not self.test.startswith(("ucp_", "tag_")):
            words += ["-x", "zipc", "-d", "memory", "-D", "zcopy"]
        return words

    def counter(self) -> str:
        """The counter that must show the test's bytes."""
        return "am_bytes" if self.test.startswith("tag_") else "mapped_bytes"


@dataclass(frozen=True)
class Runner:
    launcher: Path
    perftest: Path
    programs: Path

    def perftest_rate(self, run: Perftest, transports: str) -> float:
        """Operations per second."""
        command = self._launched(transports, [str(self.perftest), *run.arguments()])
        least = run.size * run.iterations
        with _environment(transports, run.counter(), least) as environment:
            if run.one_process:
                output = _finish(_start([*command, "-l"], environment, all_cores()))
            else:
                output = _client_and_server(command, environment)
        try:
            # The overall bandwidth: the message rate is rounded to a whole number.
            return float(output.split()[-1].split(",")[-3]) * MIB / run.size
        except (IndexError, ValueError) as error:
            raise BenchmarkError(f"perftest printed no result:\n{output}") from error

    def bare_rates(self, run: Perftest) -> dict[str, float]:
        """Copies per second of each way to copy, on the cores that the initiator has."""
        command = [str(self.programs / "bare-copy"), str(run.size), str(run.iterations // 2 + 1)]
        cores = all_cores() if run.one_process else initiator_cores()
        return _figures(_finish(_start(command, dict(os.environ), cores)))

    def many_peers(self, words: Sequence[str], counter: str, least: int) -> dict[str, float]:
        command = self._launched(ZIPC, [str(self.programs / "many-peers"), *words])
        with _environment(ZIPC, counter, least) as environment:
            return _figures(_finish(_start(command, environment, all_cores())))

    def _launched(self, transports: str, command: list[str]) -> list[str]:
        return [str(self.launcher), "run", *command] if transports == ZIPC else command


def all_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def initiator_cores() -> list[int]:
    """All but the target's core."""
    return all_cores()[1:] or all_cores()


@contextmanager
def _environment(transports: str, counter: str, least: int) -> Iterator[dict[str, str]]:
    """Afterwards, zipc must have counted `least` bytes; or, in a stock run, none."""
    with tempfile.TemporaryDirectory() as reports:
        environment = dict(os.environ, UCX_TLS=transports, UCX_NET_DEVICES="lo")
        environment.update(UCX_ZIPC_REPORT=f"{reports}/%p.json", UCX_WARN_UNUSED_ENV_VARS="n")
        yield environment
        counted = sum(json.loads(file.read_text())[counter] for file in Path(reports).iterdir())
    if transports == ZIPC and counted < least:
        raise BenchmarkError(f"zipc's {counter} is {counted}, not {least}: UCX went around zipc")
    if transports != ZIPC and counted != 0:
        raise BenchmarkError(f"zipc carried {counted} bytes of a stock run")


def _start(
    command: Sequence[str], environment: dict[str, str], cores: Sequence[int]
) -> subprocess.Popen[str]:
    pinned = ["taskset", "-c", ",".join(map(str, cores)), *command]
    return subprocess.Popen(
        pinned, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )


def _finish(process: subprocess.Popen[str]) -> str:
    try:
        output, _ = process.communicate(timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise BenchmarkError(f"{process.args!r} hung") from error
    finally:
        process.kill()
    if process.returncode != 0:
        raise BenchmarkError(f"{process.args!r} ended with {process.returncode}:\n{output}")
    return output


def _client_and_server(command: list[str], environment: dict[str, str]) -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
    command = [*command, "-p", str(port)]
    server = _start(command, environment, all_cores()[:1])
    try:
        # Connecting to find out would use up the server's one connection.
        deadline = time.monotonic() + 30
        while f":{port:04X} 00000000:0000 0A" not in Path("/proc/net/tcp").read_text():
            if server.poll() is not None or time.monotonic() > deadline:
                server.kill()
                raise BenchmarkError(f"perftest's server did not start:\n{server.communicate()[0]}")
            time.sleep(0.005)
        output = _finish(_start([*command, "127.0.0.1"], environment, initiator_cores()))
        _finish(server)
    finally:
        server.kill()
    return output


def _figures(output: str) -> dict[str, float]:
    try:
        return {name: float(value) for name, value in map(str.split, output.splitlines())}
    except ValueError as error:
        raise BenchmarkError(f"unexpected output:\n{output}") from error
