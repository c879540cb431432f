"""Runs one measurement at a time, and checks by zipc's counters who carried the bytes."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from distance import DISTANCES, PROBE_BYTES, Distance, Probe

TIMEOUT_SECONDS = 330
KIB = 1 << 10
MIB = 1 << 20


class BenchmarkError(Exception):
    """A run failed, or its result does not count."""


class Sample(NamedTuple):
    distance: Distance
    rate: float  # Operations per second.


Samples = Mapping[str, Sequence[Sample]]  # By the name that a program gave them.


@dataclass(frozen=True)
class Contender:
    name: str
    settings: Mapping[str, str]
    uses_zipc: bool = False
    has_shared_heap: bool = False

    def with_settings(self, name: str, **settings: str) -> "Contender":
        return replace(self, name=name, settings={**self.settings, **settings})


def stock(transports: str) -> Contender:
    return Contender(transports, {"UCX_TLS": transports})


ZIPC = Contender("zipc", {"UCX_TLS": "zipc,self"}, uses_zipc=True)
SHARED_HEAP = replace(ZIPC, name="shared heap", has_shared_heap=True)
BARE = Contender("bare", {})


@dataclass(frozen=True)
class Perftest:
    """One run of ucx_perftest."""

    test: str
    size: int
    iterations: int
    one_process: bool = False
    owner_parts: bool = False

    def arguments(self, contender: Contender) -> list[str]:
        warmup = max(1, self.iterations // 10)
        words = ["-t", self.test, "-s", str(self.size), "-n", str(self.iterations)]
        words += ["-w", str(warmup), "-f", "-v"]
        if not self.test.startswith(("ucp_", "tag_")):
            # posix has only short and buffered puts, of which the short ones are the faster.
            layout = "short" if self.size <= 32 * KIB else "zcopy"
            words += [
                "-x",
                "zipc" if contender.uses_zipc else "posix",
                "-d",
                "memory",
                "-D",
                layout,
            ]
        return words

    def least_counts(self) -> dict[str, int]:
        """What zipc's counters must show."""
        counter = "am_bytes" if self.test.startswith("tag_") else "mapped_bytes"
        return {counter: self.size * self.iterations, "owner_bytes": int(self.owner_parts)}


class Runner:
    def __init__(self, launcher: Path, perftest: Path, programs: Path) -> None:
        self.launcher = launcher
        self.perftest = perftest
        self.programs = programs
        self.probe_library = programs / "distance-probe.so"
        self._plugin_path = ""
        self.distance = Probe(self.probe_library).between_first_cores

    def perftest_samples(self, run: Perftest, contender: Contender) -> Samples:
        """One sample, named "rate"."""
        command = self.launched(contender, [str(self.perftest), *run.arguments(contender)])
        with self._environment(contender, run.least_counts()) as environment:
            environment["UCX_ZIPC_OWNER_PARTS"] = "y" if run.owner_parts else "n"

            def measure() -> dict[str, float]:
                if run.one_process:
                    output = _finish(_start([*command, "-l"], environment, all_cores()))
                else:
                    output = _client_and_server(command, environment)
                try:
                    # The overall bandwidth: the message rate is rounded to a whole number.
                    return {"rate": float(output.split()[-1].split(",")[-3]) * MIB / run.size}
                except (IndexError, ValueError) as error:
                    raise BenchmarkError(f"perftest printed no result:\n{output}") from error

            return self.between_probes(measure)

    def bare_samples(self, run: Perftest) -> Samples:
        """Copies per second of each way to copy, on the cores that may take part."""
        command = [str(self.programs / "bare-copy"), str(run.size), str(run.iterations // 2 + 1)]
        cores = all_cores() if run.one_process or run.owner_parts else initiator_cores()
        return self.between_probes(
            lambda: dict(_figures(_finish(_start(command, dict(os.environ), cores))))
        )

    def between_probes(self, measure: Callable[[], Mapping[str, float]]) -> Samples:
        """For a program that cannot tell the distance itself."""
        before = self.distance()
        figures = measure()
        is_steady = self.distance() == before
        return {name: [Sample(before, rate)] for name, rate in figures.items() if is_steady}

    def figures(
        self,
        command: Sequence[str],
        contender: Contender = BARE,
        least_counts: Mapping[str, int] | None = None,
    ) -> dict[str, float]:
        return dict(self._run(command, contender, least_counts or {}))

    def samples(
        self, command: Sequence[str], contender: Contender, least_counts: Mapping[str, int]
    ) -> Samples:
        """For a program that prints "NAME@DISTANCE RATE"."""
        samples: dict[str, list[Sample]] = defaultdict(list)
        for label, rate in self._run(command, contender, least_counts):
            name, distance = label.split("@")
            samples[name] += [Sample(each, rate) for each in DISTANCES if each == distance]
        return samples

    def own_program(
        self, name: str, words: Sequence[str], contender: Contender = BARE
    ) -> list[str]:
        return self.launched(contender, [str(self.programs / name), *words])

    def launched(self, contender: Contender, command: Sequence[str], *options: str) -> list[str]:
        """With options, a stock run goes through the launcher too, which keeps its settings."""
        if not contender.uses_zipc and not options:
            return list(command)
        heap = ["--shared-heap"] if contender.has_shared_heap else []
        return [str(self.launcher), "run", "--quiet", *options, *heap, *command]

    @contextmanager
    def adopting(self, libraries: Path) -> Iterator[None]:
        """Meanwhile the launcher loads zipc into a wheel's UCX. The installation stays as it is."""
        with tempfile.TemporaryDirectory() as plugins:
            words = [str(self.launcher), "adopt", str(libraries), plugins]
            _finish(_start(words, dict(os.environ), all_cores()))
            self._plugin_path = plugins
            yield
            self._plugin_path = ""

    def _run(
        self, command: Sequence[str], contender: Contender, least_counts: Mapping[str, int]
    ) -> list[tuple[str, float]]:
        with self._environment(contender, least_counts) as environment:
            return _figures(_finish(_start(command, environment, all_cores())))

    @contextmanager
    def _environment(
        self, contender: Contender, least_counts: Mapping[str, int]
    ) -> Iterator[dict[str, str]]:
        """Afterwards, zipc must have counted that much; or, in a stock run, nothing."""
        counted: Counter[str] = Counter()
        with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
            Path(scratch, "probe").write_bytes(bytes(PROBE_BYTES))
            environment = dict(os.environ, **contender.settings, UCX_NET_DEVICES="lo")
            environment.update(UCX_ZIPC_REPORT=f"{scratch}/%p.json", UCX_WARN_UNUSED_ENV_VARS="n")
            environment.update(PROBE_FILE=f"{scratch}/probe", PROBE_LIBRARY=str(self.probe_library))
            if self._plugin_path and contender.uses_zipc:
                environment["UCX_PLUGIN_PATH"] = self._plugin_path
            yield environment
            for file in Path(scratch).glob("*.json"):
                counted.update(json.loads(file.read_text()))
        # A message goes inside an active message, or by rendezvous.
        counted["all_bytes"] = counted["am_bytes"] + counted["put_bytes"] + counted["get_bytes"]
        for counter, least in least_counts.items():
            count = counted[counter]
            if contender.uses_zipc and count < least:
                raise BenchmarkError(
                    f"zipc's {counter} is {count}, not {least}: UCX went another way"
                )
            if not contender.uses_zipc and count != 0:
                raise BenchmarkError(f"zipc's {counter} is {count} in a stock run")


def show_progress(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


def all_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def initiator_cores() -> list[int]:
    """All but the target's core."""
    return all_cores()[1:] or all_cores()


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


def _figures(output: str) -> list[tuple[str, float]]:
    try:
        return [(name, float(value)) for name, value in map(str.split, output.splitlines())]
    except ValueError as error:
        raise BenchmarkError(f"unexpected output:\n{output}") from error
