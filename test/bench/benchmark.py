"""Compares zipc with the best stock UCX setting and with the bare machine.

'make benchmark BENCHMARK_FLAGS=...' builds what it needs and passes the paths.
"""

import argparse
import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from comparison import Comparison
from full_node import measure_full_node, measure_locks
from loads import measure_loads
from messages import measure_messages
from mpi_loads import NO_SLOWER, MpiName, measure_mpi_loads
from programs import measure_programs
from results import (
    BARE_SHARE,
    MemoryRow,
    SpeedRow,
    geometric_means,
    memory_table,
    node_table,
    record,
    scale_table,
    speed_table,
)
from runners import (
    BARE,
    KIB,
    MIB,
    ZIPC,
    BenchmarkError,
    Contender,
    Perftest,
    Runner,
    Samples,
    all_cores,
    show_progress,
    stock,
)
from scale import measure_scale

STOCK = (stock("sm,self"), stock("posix,self"))
IDLE_PEERS = 64
CYCLES = 100_000


@dataclass(frozen=True)
class Case:
    test: str
    size: int
    target: float | None = None  # Against the best stock setting; None if only against the bare.
    quick: bool = False
    one_process: bool = False
    owner_parts: bool = False

    def is_uct(self) -> bool:
        return not self.test.startswith(("ucp_", "tag_"))

    def title(self) -> str:
        if self.owner_parts:
            return f"{self.test}, owner takes parts"
        return "UCT " * self.is_uct() + self.test + ", one process" * self.one_process

    def rivals(self) -> list[Contender]:
        if self.target is None:
            return []
        # cma has no memory of its own to put to.
        return [stock("posix,self")] if self.is_uct() else list(STOCK)

    def perftest(self, effort: float) -> Perftest:
        # Perftest's put tests also time a closing round, which would weigh on a run of few.
        iterations = max(32, min(2000 * MIB // self.size, 1_000_000))
        iterations = max(3, int(iterations * effort))
        return Perftest(self.test, self.size, iterations, self.one_process, self.owner_parts)


LARGE = (64 * KIB, MIB, 16 * MIB, 256 * MIB)
SMALL = (8, 2 * KIB, 8 * KIB, 32 * KIB)
CASES = (
    *(Case("ucp_get", size, NO_SLOWER, quick=size <= MIB) for size in (8, *LARGE)),
    *(Case("ucp_get", size, NO_SLOWER) for size in SMALL[1:]),
    *(Case("ucp_put_bw", size, NO_SLOWER, quick=size in (MIB, 16 * MIB)) for size in SMALL + LARGE),
    Case("ucp_put_bw", MIB, 1.3, owner_parts=True),
    Case("ucp_put_bw", 16 * MIB, 2.5, owner_parts=True),
    Case("tag_lat", 8, NO_SLOWER, quick=True),
    Case("tag_bw", 8, NO_SLOWER, quick=True),
    *(Case("put_bw", size, NO_SLOWER) for size in SMALL),
    *(Case(test, size) for test in ("put_bw", "get") for size in LARGE),
    # With no second process to occupy a core, helper threads have one to spare.
    Case("put_bw", 16 * MIB, one_process=True),
)


def measure_case(comparison: Comparison, case: Case) -> SpeedRow:
    runner, test = comparison.runner, case.perftest(comparison.effort)

    def run(contender: Contender) -> Samples:
        if contender is BARE:
            return runner.bare_samples(test)
        return runner.perftest_samples(test, contender)

    rivals = case.rivals()
    contenders = [ZIPC, *rivals, *([BARE] if case.size >= 64 * KIB else [])]
    results = comparison.run(f"{case.title()}, {case.size} bytes", contenders, run)
    row = results.fill(SpeedRow(case.title(), case.size, case.target), "rate", ZIPC, rivals)
    for way, samples in results.of(BARE).items():
        record(row.bare, way, samples)
    return row


def measure_idle_peers(comparison: Comparison) -> list[SpeedRow]:
    runner = comparison.runner
    messages = int(500_000 * comparison.effort) + 10
    alone = ZIPC.with_settings("zipc, none idle")

    def run(contender: Contender) -> Samples:
        words = ["tags", str(0 if contender is alone else IDLE_PEERS), str(messages)]
        command = runner.own_program("many-peers", words, ZIPC)
        least = {"am_bytes": 8 * 6 * messages}
        return runner.between_probes(lambda: runner.figures(command, ZIPC, least))

    results = comparison.run("idle peers", [ZIPC, alone], run)
    return [
        results.fill(
            SpeedRow(f"{test}, {IDLE_PEERS} idle peers", 8, NO_SLOWER), test, ZIPC, [alone]
        )
        for test in ("tag_lat", "tag_bw")
    ]


def measure_memory(runner: Runner, effort: float) -> list[MemoryRow]:
    show_progress("memory\n")
    command = runner.own_program("many-peers", ["residency", str(IDLE_PEERS)], ZIPC)
    residency = runner.figures(command, ZIPC, {"am_bytes": IDLE_PEERS * MIB})
    cycles = max(1, int(CYCLES * effort))
    command = runner.own_program("many-peers", ["cycles", str(cycles)], ZIPC)
    growth = runner.figures(command, ZIPC, {"get_bytes": cycles * 4 * KIB})
    # Leaking the smallest heap block once in ten cycles would pass this limit four times over.
    no_growth = 64 * KIB
    return [
        MemoryRow("for each connected peer", int(residency["bytes_per_peer"]), MIB),
        *(
            MemoryRow(
                f"{side}'s growth, {cycles:,} cycles", int(growth[f"{side}_growth"]), no_growth
            )
            for side in ("owner", "initiator")
        ),
    ]


def describe_machine(launcher: Path) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    version = subprocess.run([launcher, "--version"], capture_output=True, text=True, check=True)
    processor = model.group(1) if model else "unknown processor"
    return f"{version.stdout.strip()}; {len(all_cores())} cores of {processor}"


def _absolute(text: str) -> Path:
    """Path drops a leading './', and a program would then be sought on PATH."""
    return Path(text).absolute()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--launcher", type=_absolute, required=True, help="the installed zipc command"
    )
    parser.add_argument("--perftest", type=_absolute, required=True, help="stock ucx_perftest")
    parser.add_argument(
        "--programs", type=_absolute, required=True, help="where ucp-load was built"
    )
    parser.add_argument("--openmpi", type=_absolute, help="Open MPI's mpiexec, for its rows")
    parser.add_argument("--mpich", type=_absolute, help="MPICH's mpiexec, for its rows")
    parser.add_argument("--nixl-python", default="", help="a Python that has NIXL")
    parser.add_argument("--programs-python", default="", help="one with LAMMPS and mpi4py-fft")
    parser.add_argument("--json", type=Path, default=Path("benchmark.json"), help="output file")
    parser.add_argument("--quick", action="store_true", help="a few rows, in under a minute")
    parser.add_argument(
        "--rounds", type=int, default=3, help="runs of each contender at each distance (3)"
    )
    parser.add_argument(
        "--wait",
        type=float,
        default=0,
        metavar="SECONDS",
        help="how long each group of rows waits for a hypervisor to give the other distance (0)",
    )
    parser.add_argument("--effort", type=float, help="scales each run's length (1; 0.3 if quick)")
    parser.add_argument(
        "--only",
        action="append",
        metavar="TEXT",
        help="rows whose name holds TEXT; may be repeated",
    )
    arguments = parser.parse_args()
    if arguments.effort is None:
        arguments.effort = 0.3 if arguments.quick else 1.0
    if arguments.rounds < 1 or not 0 < arguments.effort <= 1000:
        parser.error("--rounds and --effort must be positive, and --effort at most 1000")
    return arguments


def run(arguments: argparse.Namespace) -> None:
    runner = Runner(arguments.launcher, arguments.perftest, arguments.programs)
    rounds, effort = arguments.rounds, arguments.effort

    def wanted(name: str, quick: bool = False) -> bool:
        named = any(text.lower() in name.lower() for text in arguments.only or [""])
        return named and (quick or not arguments.quick)

    comparison = Comparison(runner, wanted, rounds, effort, arguments.wait)
    mpis: dict[MpiName, Path | None] = {"openmpi": arguments.openmpi, "mpich": arguments.mpich}
    groups = [measure_programs(comparison, arguments.programs_python, arguments.nixl_python)]
    groups += measure_messages(comparison, mpis)
    groups.append(measure_mpi_loads(comparison, mpis))
    cases = [case for case in CASES if wanted(f"{case.title()}, {case.size} bytes", case.quick)]
    groups.append([measure_case(comparison, case) for case in cases])
    groups.append(measure_idle_peers(comparison) if wanted("idle peers") else [])
    groups.append(measure_loads(comparison))
    memory = measure_memory(runner, effort) if wanted("memory") else []
    scale = measure_scale(runner, rounds, effort) if wanted("scale") else []
    node = measure_full_node(runner, rounds, effort) if wanted("full node, all-to-all") else []
    if arguments.openmpi and wanted("full node, locks"):
        node += measure_locks(runner, arguments.openmpi, rounds, effort)
    if not any((*groups, memory, scale, node)):
        raise BenchmarkError(f"no row's name holds {' or '.join(map(repr, arguments.only))}")

    machine = describe_machine(arguments.launcher)
    print(f"\n{machine}\nMedians of {rounds} interleaved runs, ± half the interquartile range.")
    print("Cores are near if they share a last-level cache, and only like is compared with like.")
    print(f"A target is also met at {BARE_SHARE}x the bare copy.\n")
    tables = []
    for group in groups:
        rows = [part for row in group for part in row.split()]
        tables += [speed_table(rows), geometric_means(rows)]
        tables += [
            f"{row.work}, {row.size} bytes: the distance never held still; try more rounds"
            for row in group
            if not row.split()
        ]
    tables += [memory_table(memory), scale_table(scale), node_table(node)]
    print("\n\n".join(filter(None, tables)))
    report = {
        "machine": machine,
        "speed": [part.as_json() for group in groups for row in group for part in row.split()],
        "memory": [row.as_json() for row in memory],
        "scale": [row.as_json() for row in scale],
        "full_node": [row.as_json() for row in node],
    }
    arguments.json.write_text(json.dumps(report, indent=1) + "\n")
    print(f"\nEvery run is in {arguments.json.resolve()}")


def main() -> int:
    try:
        run(parse_arguments())
    except (BenchmarkError, OSError) as error:
        print(f"\nbenchmark: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
