"""Rows for two-sided MPI on malloc buffers, with and without the shared heap."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from comparison import Comparison
from mpi_loads import NO_SLOWER, TITLES, MpiName, mpi_command, own_shared_memory
from results import SpeedRow
from runners import KIB, MIB, SHARED_HEAP, ZIPC, Contender, Samples, show_progress, stock

SIZES = (8, 2 * KIB, 8 * KIB, 32 * KIB, 64 * KIB, 128 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB)
COLLECTIVE_SIZES = (8, 8 * KIB, 128 * KIB, MIB, 32 * MIB)
ONE_COPY_FROM = 64 * KIB
SAMPLES = 3  # As in mpi_messages.cc.


@dataclass(frozen=True)
class Step:
    pattern: str
    size: int

    def count(self, effort: float) -> int:
        return max(1, int(effort * 24 * MIB / (self.size + 4 * KIB)))

    def row(self, mpi: MpiName, contender: Contender) -> SpeedRow:
        work = f"{TITLES[mpi]} {self.pattern}" + ", shared heap" * contender.has_shared_heap
        is_collective = self.pattern.startswith("all")
        if contender.has_shared_heap and self.size >= ONE_COPY_FROM and not is_collective:
            return SpeedRow(work, self.size, 1.5, far_target=2)
        return SpeedRow(work, self.size, NO_SLOWER)


STEPS: Mapping[MpiName, list[Step]] = {
    "openmpi": [
        *(Step(pattern, size) for pattern in ("ping-pong", "stream", "exchange") for size in SIZES),
        *(
            Step(pattern, size)
            for pattern in ("alltoall", "allreduce")
            for size in COLLECTIVE_SIZES
        ),
    ],
    "mpich": [Step(pattern, size) for pattern in ("ping-pong", "exchange") for size in SIZES[::2]],
}


def _measure(
    comparison: Comparison, mpi: MpiName, mpiexec: Path, steps: list[Step]
) -> list[list[SpeedRow]]:
    runner, effort = comparison.runner, comparison.effort
    words = [str(runner.programs / f"mpi-messages.{mpi}")]
    words += [f"{step.pattern}:{step.size}:{step.count(effort)}" for step in steps]

    def moved(least_size: int) -> int:
        return sum(SAMPLES * s.size * s.count(effort) for s in steps if s.size >= least_size)

    def run(contender: Contender) -> Samples:
        least = {"all_bytes": moved(0)}
        if contender.has_shared_heap:
            least["mapped_bytes"] = moved(ONE_COPY_FROM)
        command = mpi_command(runner, contender, mpi, mpiexec, words)
        return runner.samples(command, contender, least)

    rivals = [own_shared_memory(mpi), stock("sm,self"), stock("posix,self")]
    results = comparison.run(f"{TITLES[mpi]}, messages", [ZIPC, SHARED_HEAP, *rivals], run)
    return [
        [results.fill(step.row(mpi, ours), str(at), ours, rivals) for at, step in enumerate(steps)]
        for ours in (ZIPC, SHARED_HEAP)
    ]


def measure_messages(
    comparison: Comparison, launchers: Mapping[MpiName, Path | None]
) -> list[list[SpeedRow]]:
    """For each MPI, the rows without the shared heap and those with it."""
    groups = []
    for mpi, mpiexec in launchers.items():
        steps = [
            step
            for step in STEPS[mpi]
            if comparison.wanted(f"messages, {step.row(mpi, ZIPC).work}, {step.size} bytes")
        ]
        if steps and mpiexec:
            groups += _measure(comparison, mpi, mpiexec, steps)
        elif steps:
            show_progress(f"{TITLES[mpi]}, messages: missing; see contrib/clients.sh\n")
    return groups
