"""The cost of each window and connection, at a usual count and at ten times that."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass

from results import ScaleRow
from runners import KIB, ZIPC, Runner, show_progress

# Past half of the descriptors, zipc warns that it allocates private memory.
QUIET_ZIPC = ZIPC.with_settings("zipc", UCX_LOG_LEVEL="error")

WINDOW_FIGURES = {
    "create": "create",
    "pack": "pack a key",
    "unpack": "unpack it",
    "get": "one checked get",
    "release_key": "release the key",
    "release": "release",
    "owner_bytes": "owner's memory",
    "initiator_bytes": "initiator's memory",
}
CONNECTION_FIGURES = {
    "connect": "connect",
    "use": "first get and message",
    "close": "close",
    "connection_bytes": "memory",
}


@dataclass(frozen=True)
class Scale:
    title: str
    mode: str
    counts: tuple[int, int]
    figures: Mapping[str, str]


SCALES = (
    Scale("registered window", "registered", (10_000, 100_000), WINDOW_FIGURES),
    Scale("allocated window", "allocated", (10_000, 100_000), WINDOW_FIGURES),
    Scale("connection, by processes", "peers", (13, 128), CONNECTION_FIGURES),
)


def measure_scale(runner: Runner, rounds: int, effort: float) -> list[ScaleRow]:
    """An effort below 1 lowers the counts."""
    rows = []
    for scale in SCALES:
        show_progress(f"scale, {scale.mode}\n")
        few, many = (max(2, int(count * min(effort, 1))) for count in scale.counts)
        runs = [[_run(runner, scale.mode, count) for count in (few, many)] for _ in range(rounds)]
        for figure, name in scale.figures.items():
            at_few, at_many = (
                statistics.median(pair[side][figure] for pair in runs) for side in (0, 1)
            )
            unit = "B" if figure.endswith("_bytes") else "ns"
            rows.append(ScaleRow(scale.title, name, unit, few, at_few, many, at_many))
    return rows


def _run(runner: Runner, mode: str, count: int) -> dict[str, float]:
    gets = count * (count - 1) if mode == "peers" else count
    command = runner.own_program("scale", [mode, str(count)], QUIET_ZIPC)
    return runner.figures(command, QUIET_ZIPC, {"get_bytes": gets * 4 * KIB})
