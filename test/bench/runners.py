"""Runs one measurement at a time, and checks by zipc's counters who carried the bytes."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

TIMEOUT_SECONDS = 330
KIB = 1 << 10
MIB = 1 << 20


class BenchmarkError(Exception):
    """A run failed, or its result does not count."""


@dataclass(frozen=True)
class Contender:
    name: str
    settings: Mapping[str, str]
    uses_zipc: bool = False

    def with_settings(self, name: str, **settings: str) -> "Contender":
        return replace(self, name=name, settings={**self.settings, **settings})


def stock(transports: str) -> Contender:
    return Contender(transports, {"UCX_TLS": transports})


ZIPC = Contender("zipc", {"UCX_TLS": "zipc,self"}, uses_zipc=True)
BARE = Contender("bare", {})


@dataclass(frozen=True)
class Perftest:
    """One run of ucx_perftest."""

    test: str
    size: int
    iterations: int
    one_process: bool = False
    owner_parts: bool = False

    def arguments(self) -> list[str]:
        warmup = max(1, self.iterations // 10)
        words = ["-t", self.test, "-s", str(self.size), "-n", str(self.iterations)]
        words += ["-w", str(warmup), "-f", "-v"]
        if not self.test.startswith(("ucp_", "tag_")):
            words += ["-x", "zipc", "-d", "memory", "-D", "zcopy"]
        return words

    def least_counts(self) -> dict[str, int]:
        """What zipc's counters must show."""
        counter = "am_bytes" if self.test.startswith("tag_") else "mapped_bytes"
        return {counter: self.size * self.iterations, "owner_bytes": int(self.owner_parts)}


@dataclass(frozen=True)
class Runner:
    launcher: Path
    perftest: Path
    programs: Path

    def perftest_rate(self, run: Perftest, contender: Contender) -> float:
        """Operations per second."""
        command = self._launched(contender, [str(self.perftest), *run.arguments()])
        with _environment(contender, run.least_counts()) as environment:
            environment["UCX_ZIPC_OWNER_PARTS"] = "y" if run.owner_parts else "n"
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
        """Copies per second of each way to copy, on the cores that may take part."""
        command = [str(self.programs / "bare-copy"), str(run.size), str(run.iterations // 2 + 1)]
        cores = all_cores() if run.one_process or run.owner_parts else initiator_cores()
        return _figures(_finish(_start(command, dict(os.environ), cores)))

    def figures(
        self,
        program: str,
        words: Sequence[str],
        contender: Contender = BARE,
        least_counts: Mapping[str, int] | None = None,
    ) -> dict[str, float]:
        """Runs one of the benchmark's own programs."""
        command = self._launched(contender, [str(self.programs / program), *words])
        return run_for_figures(command, contender, least_counts or {})

    def _launched(self, contender: Contender, command: list[str]) -> list[str]:
        return [str(self.launcher), "run", *command] if contender.uses_zipc else command


def run_for_figures(
    command: Sequence[str], contender: Contender, least_counts: Mapping[str, int]
) -> dict[str, float]:
    with _environment(contender, least_counts) as environment:
        return _figures(_finish(_start(command, environment, all_cores())))


def show_progress(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


def interleaved(
    title: str, contenders: Sequence[Contender], rounds: int
) -> Iterator[list[Contender]]:
    """Each round's order, in which no contender always runs first."""
    show_progress(f"{title} ")
    for number in range(rounds):
        first = number % len(contenders)
        yield [*contenders[first:], *contenders[:first]]
        show_progress(".")
    show_progress("\n")


def all_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def initiator_cores() -> list[int]:
    """All but the target's core."""
    return all_cores()[1:] or all_cores()


@contextmanager
def _environment(contender: Contender, least_counts: Mapping[str, int]) -> Iterator[dict[str, str]]:
    """Afterwards, zipc must have counted that much; or, in a stock run, nothing."""
    counted: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as reports:
        environment = dict(os.environ, **contender.settings, UCX_NET_DEVICES="lo")
        environment.update(UCX_ZIPC_REPORT=f"{reports}/%p.json", UCX_WARN_UNUSED_ENV_VARS="n")
        yield environment
        for file in Path(reports).iterdir():
            counted.update(json.loads(file.read_text()))
    for counter, least in least_counts.items():
        count = counted[counter]
        if contender.uses_zipc and count < least:
            raise BenchmarkError(f"zipc's {counter} is {count}, not {least}: UCX went another way")
        if not contender.uses_zipc and count != 0:
            raise BenchmarkError(f"zipc's {counter} is {count} in a stock run")


def _start(
    command: Sequence[str], environment: dict[str, str], cores: Sequence[int]
) -> subprocess.Popen[str]:
    return subprocess.Popen(
        command,
        env=environment,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )


def _finish(process: subprocess.Popen[str]) -> str:
    try:
        output, _ = process.communicate(timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired as error:
        process.terminate()  # An MPI launcher then ends its ranks.
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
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
