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

from full_node import measure_full_node, measure_locks
from loads import measure_loads
from mpi_loads import MpiName, measure_mpi_loads
from results import (
    BARE_SHARE,
    MemoryRow,
    SpeedRow,
    memory_table,
    node_table,
    record,
    scale_table,
    speed_table,
)
from runners import (
    KIB,
    MIB,
    ZIPC,
    BenchmarkError,
    Perftest,
    Runner,
    all_cores,
    interleaved,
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

    def title(self) -> str:
        if self.owner_parts:
            return f"{self.test}, owner takes parts"
        if self.target is not None:
            return self.test
        return f"UCT {self.test}" + (", one process" if self.one_process else "")

    def perftest(self, effort: float) -> Perftest:
        # Perftest's put tests also time a closing round, which would weigh on a run of few.
        iterations = max(32, min(2000 * MIB // self.size, 1_000_000))
        iterations = max(3, int(iterations * effort))
        return Perftest(self.test, self.size, iterations, self.one_process, self.owner_parts)


LARGE = (64 * KIB, MIB, 16 * MIB, 256 * MIB)
CASES = (
    Case("ucp_get", 8, 8, quick=True),
    Case("ucp_get", 64 * KIB, 5, quick=True),
    Case("ucp_get", MIB, 3, quick=True),
    Case("ucp_get", 16 * MIB, 3),
    Case("ucp_get", 256 * MIB, 3),
    Case("ucp_put_bw", 8, 1),
    Case("ucp_put_bw", 64 * KIB, 1),
    Case("ucp_put_bw", MIB, 1, quick=True),
    Case("ucp_put_bw", 16 * MIB, 1.6, quick=True),
    Case("ucp_put_bw", 256 * MIB, 1.6),
    Case("ucp_put_bw", MIB, 1.3, owner_parts=True),
    Case("ucp_put_bw", 16 * MIB, 2.5, owner_parts=True),
    Case("tag_lat", 8, 1, quick=True),
    Case("tag_bw", 8, 1, quick=True),
    *(Case(test, size) for test in ("put_bw", "get") for size in LARGE),
    # With no second process to occupy a core, helper threads have one to spare.
    Case("put_bw", 16 * MIB, one_process=True),
)


def measure_case(runner: Runner, case: Case, rounds: int, effort: float) -> SpeedRow:
    row = SpeedRow(case.title(), case.size, case.target)
    run = case.perftest(effort)
    contenders = [ZIPC, *(STOCK if case.target else ())]
    for turn in interleaved(f"{row.work}, {case.size} bytes", contenders, rounds):
        for contender in turn:
            row.add(contender.name, runner.perftest_rate(run, contender), is_rival=True)
        if case.size >= KIB:
            for way, rate in runner.bare_rates(run).items():
                record(row.bare, way, rate)
    return row


def measure_idle_peers(runner: Runner, rounds: int, effort: float) -> list[SpeedRow]:
    messages = int(500_000 * effort) + 10
    rows = {
        test: SpeedRow(f"{test}, {IDLE_PEERS} idle peers", 8, 0.9) for test in ("tag_lat", "tag_bw")
    }
    least = {"am_bytes": 8 * 6 * messages}
    show_progress("idle peers ")
    for _ in range(rounds):
        crowded, alone = (
            runner.figures("many-peers", ["tags", str(peers), str(messages)], ZIPC, least)
            for peers in (IDLE_PEERS, 0)
        )
        for test, row in rows.items():
            row.zipc.rates.append(crowded[test])
            record(row.rivals, "zipc, none idle", alone[test])
        show_progress(".")
    show_progress("\n")
    return list(rows.values())


def measure_memory(runner: Runner, effort: float) -> list[MemoryRow]:
    show_progress("memory\n")
    residency = runner.figures(
        "many-peers", ["residency", str(IDLE_PEERS)], ZIPC, {"am_bytes": IDLE_PEERS * MIB}
    )
    cycles = max(1, int(CYCLES * effort))
    growth = runner.figures(
        "many-peers", ["cycles", str(cycles)], ZIPC, {"get_bytes": cycles * 4 * KIB}
    )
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
    parser.add_argument("--json", type=Path, default=Path("benchmark.json"), help="output file")
    parser.add_argument("--quick", action="store_true", help="a few rows, in under a minute")
    parser.add_argument(
        "--rounds", type=int, help="runs of each contender (5; 3 if quick, and for workloads)"
    )
    parser.add_argument("--effort", type=float, help="scales each run's length (1; 0.3 if quick)")
    parser.add_argument(
        "--only",
        action="append",
        metavar="TEXT",
        help="rows whose name holds TEXT; may be repeated",
    )
    arguments = parser.parse_args()
    arguments.workload_rounds = arguments.rounds or 3
    if arguments.rounds is None:
        arguments.rounds = 3 if arguments.quick else 5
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

    speeds = [
        measure_case(runner, case, rounds, effort)
        for case in CASES
        if wanted(f"{case.title()}, {case.size} bytes", case.quick)
    ]
    if wanted("idle peers"):
        speeds += measure_idle_peers(runner, rounds, effort)
    workloads = measure_loads(runner, wanted, arguments.workload_rounds, effort)
    mpis: dict[MpiName, Path | None] = {"openmpi": arguments.openmpi, "mpich": arguments.mpich}
    workloads += measure_mpi_loads(runner, mpis, wanted, arguments.workload_rounds, effort)
    memory = measure_memory(runner, effort) if wanted("memory") else []
    scale = measure_scale(runner, arguments.workload_rounds, effort) if wanted("scale") else []
    node_rounds = arguments.workload_rounds
    node = measure_full_node(runner, node_rounds, effort) if wanted("full node") else []
    if arguments.openmpi and wanted("full node, locks"):
        node += measure_locks(runner, arguments.openmpi, node_rounds, effort)
    if not speeds and not workloads and not memory and not scale and not node:
        raise BenchmarkError(f"no row's name holds {' or '.join(map(repr, arguments.only))}")

    machine = describe_machine(arguments.launcher)
    runs = f"{rounds} interleaved runs"
    if (workloads or scale or node) and arguments.workload_rounds != rounds:
        runs += f" ({arguments.workload_rounds} for the workloads and scale)"
    print(f"\n{machine}\nMedians of {runs}, ± half the interquartile range.")
    with_targets = "UCX 1.22" in machine  # They are ratios to that release's own transports.
    print(f"A target is also met at {BARE_SHARE}x the bare copy.\n" if with_targets else "")
    tables = [
        speed_table(speeds, with_targets, with_others=False),
        speed_table(workloads, with_targets, with_others=True),
        memory_table(memory),
        scale_table(scale),
        node_table(node),
    ]
    print("\n\n".join(filter(None, tables)))
    report = {
        "machine": machine,
        "speed": [row.as_json() for row in speeds + workloads],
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
