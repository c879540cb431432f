"""What each process pays on a node with a rank on every core, beside stock UCX.

The processes outnumber the cores and move between them, so no one distance applies.
"""

import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from mpi_loads import mpi_command
from results import NodeRow
from runners import ZIPC, Contender, Runner, all_cores, show_progress, stock

STOCK = stock("sm,self")
PROCESSES = (8, 32, 64, 128, 256)
SENDERS = (1, 127, 255)
MESSAGES = 256
MESSAGE_SIZE = 2000
LOCK_ROUNDS = 2000

# Each figure's title, and the factor that gives its unit.
FIGURES = {
    "memory_bytes": ("memory (PSS), MiB", 2**-20),
    "descriptors": ("descriptors", 1),
    "connect_seconds": ("connecting all, ms", 1e3),
    "message_cpu_seconds": ("CPU for a message, µs", 1e6),
    "progress_seconds": ("an empty progress, ns", 1e9),
    "lock_cpu_seconds": ("CPU of all for a round, µs", 1e6),
}


def measure_full_node(runner: Runner, rounds: int, effort: float) -> list[NodeRow]:
    """An effort below 1 leaves out the larger jobs."""
    rows = []
    for count in (count for count in PROCESSES if count <= max(8, 256 * effort)):
        least = count * (count - 1) * MESSAGES * MESSAGE_SIZE
        words = ["all-to-all", str(count), str(MESSAGES), "1"]
        rows += _measure(runner, f"{count} processes", words, least, rounds if count <= 64 else 1)
    if effort >= 1:
        words = ["all-to-all", "256", "1", "2"]
        rows += _measure(runner, "256, with two contexts", words, 256 * 255 * MESSAGE_SIZE, 1)
    for count in (count for count in SENDERS if count <= max(1, 256 * effort)):
        rows += _measure(runner, f"after {count} senders", ["senders", str(count)], count, rounds)
    return rows


def measure_locks(runner: Runner, mpiexec: Path, rounds: int, effort: float) -> list[NodeRow]:
    """Open MPI's locks, with one rank more than there are cores."""
    ranks = len(all_cores()) + 1
    lock_rounds = max(3, int(LOCK_ROUNDS * effort))
    options = ["--oversubscribe", "--bind-to", "none", "-n", str(ranks)]
    words = [str(runner.programs / "mpi-load.openmpi"), "allocated", "locking", str(lock_rounds)]
    least = {"atomics": (ranks - 1) * lock_rounds}

    def run_once(contender: Contender) -> Mapping[str, float]:
        command = mpi_command(runner, contender, "openmpi", mpiexec, words, options)
        return runner.figures(command, contender, least)

    return _compare(f"locks, {ranks} ranks", run_once, rounds)


def _measure(
    runner: Runner, job: str, words: Sequence[str], least_bytes: int, rounds: int
) -> list[NodeRow]:
    least = {"am_bytes": least_bytes}
    return _compare(
        job,
        lambda each: runner.figures(runner.own_program("full-node", words, each), each, least),
        rounds,
    )


def _compare(
    job: str, run_once: Callable[[Contender], Mapping[str, float]], rounds: int
) -> list[NodeRow]:
    runs: dict[str, list[Mapping[str, float]]] = {ZIPC.name: [], STOCK.name: []}
    show_progress(f"full node, {job}\n")
    for number in range(rounds):
        for contender in (ZIPC, STOCK) if number % 2 == 0 else (STOCK, ZIPC):
            runs[contender.name].append(run_once(contender))

    def median(contender: Contender, figure: str) -> float:
        return FIGURES[figure][1] * statistics.median(run[figure] for run in runs[contender.name])

    return [
        NodeRow(job, FIGURES[figure][0], median(ZIPC, figure), median(STOCK, figure))
        for figure in runs[ZIPC.name][0]
    ]
