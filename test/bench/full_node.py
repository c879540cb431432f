"""What each process pays on a node with a rank on every core, beside stock UCX."""

import statistics
from collections.abc import Mapping, Sequence

from results import NodeRow
from runners import ZIPC, Contender, Runner, interleaved, stock

STOCK = stock("sm,self")
PROCESSES = (8, 32, 64, 128, 256)
SENDERS = (1, 127, 255)
MESSAGES = 256
MESSAGE_SIZE = 2000

# Each figure's title, and the factor that gives its unit.
FIGURES = {
    "memory_bytes": ("memory (PSS), MiB", 2**-20),
    "descriptors": ("descriptors", 1),
    "connect_seconds": ("connecting all, ms", 1e3),
    "message_cpu_seconds": ("CPU for a message, µs", 1e6),
    "progress_seconds": ("an empty progress, ns", 1e9),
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


def _measure(
    runner: Runner, job: str, words: Sequence[str], least_bytes: int, rounds: int
) -> list[NodeRow]:
    runs: dict[str, list[Mapping[str, float]]] = {ZIPC.name: [], STOCK.name: []}
    for turn in interleaved(f"full node, {job}", [ZIPC, STOCK], rounds):
        for contender in turn:
            figures = runner.figures("full-node", words, contender, {"am_bytes": least_bytes})
            runs[contender.name].append(figures)

    def median(contender: Contender, figure: str) -> float:
        return FIGURES[figure][1] * statistics.median(run[figure] for run in runs[contender.name])

    return [
        NodeRow(job, FIGURES[figure][0], median(ZIPC, figure), median(STOCK, figure))
        for figure in runs[ZIPC.name][0]
    ]
