"""Rows for one-sided MPI and OpenSHMEM: on zipc, on stock UCX, and on the MPI's own memory."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from comparison import Comparison
from results import SpeedRow
from runners import KIB, MIB, ZIPC, Contender, Runner, Samples, show_progress, stock

MpiName = Literal["openmpi", "mpich"]
Flavor = Literal["allocated", "created", "dynamic", "symmetric heap"]
Access = Literal["put", "get", "fetch"]

LOOPBACK = Path(__file__).resolve().parents[2] / "contrib" / "loopback.sh"
TITLES: Mapping[MpiName, str] = {"openmpi": "Open MPI", "mpich": "MPICH"}
OWN_SHARED_MEMORY: Mapping[MpiName, Mapping[str, str]] = {
    "openmpi": {
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_osc": "^ucx",
        "OMPI_MCA_btl": "^tcp,uct,ofi,openib",
    },
    "mpich": {"MPIR_CVAR_NOLOCAL": "0", "UCX_TLS": "sm,self"},
}
TAIL_LIMIT_SECONDS = 1e-3
NO_SLOWER = 0.9  # Than stock, beyond the noise.
ZIPC_ONLY = ("UCX_ALLOC_PRIO", "UCX_RNDV_SEND_NBR_THRESH")
TWO_PINNED_RANKS = ("-n", "2", "--bind-to", "core")


@dataclass(frozen=True)
class Step:
    access: Access
    size: int
    count: int


POLLING = (
    Step("put", 8, 10_000),
    Step("get", 8, 10_000),
    Step("fetch", 8, 10_000),
    *(Step("put", size, 1000) for size in (2 * KIB, 8 * KIB, 32 * KIB)),
    Step("get", 64 * KIB, 500),
    Step("put", MIB, 50),
    Step("get", MIB, 50),
)
COMPUTING = (Step("put", 8, 100), Step("get", 8, 100), Step("fetch", 8, 100))


@dataclass(frozen=True)
class MpiLoad:
    """One run of mpi-load, which makes a row of each step."""

    mpi: MpiName
    flavor: Flavor
    computing: bool
    steps: Sequence[Step]

    def client(self) -> str:
        return "OpenSHMEM" if self.flavor == "symmetric heap" else TITLES[self.mpi]

    def words(self, programs: Path) -> list[str]:
        steps = [f"{step.access}:{step.size}:{step.count}" for step in self.steps]
        if self.flavor == "symmetric heap":
            return [str(programs / f"shmem-load.{self.mpi}"), *steps]
        target = "computing" if self.computing else "polling"
        return [str(programs / f"mpi-load.{self.mpi}"), self.flavor, target, *steps]

    def row(self, step: Step) -> SpeedRow:
        access = "fetch-and-op" if step.access == "fetch" else step.access
        work = f"{self.client()} {access}, {self.flavor}"
        if self.computing:
            work += ", computing, p99"
            return SpeedRow(work, step.size, None, limit_seconds=TAIL_LIMIT_SECONDS)
        return SpeedRow(work, step.size, NO_SLOWER)

    def narrowed(self, wanted: Callable[[str], bool], effort: float) -> "MpiLoad":
        steps = [
            replace(step, count=max(3, int(step.count * effort)))
            for step in self.steps
            if wanted(f"{self.row(step).work}, {step.size} bytes")
        ]
        return replace(self, steps=steps)

    def least_counts(self) -> dict[str, int]:
        least: Counter[str] = Counter()
        for step in self.steps:
            if self.mpi == "mpich" and self.flavor == "dynamic":  # All of it goes in messages.
                least["all_bytes"] += step.size * step.count
            elif step.access != "fetch":
                least[f"{step.access}_bytes"] += step.size * step.count
            elif self.mpi == "openmpi":
                least["atomics"] += step.count
            else:  # MPICH sends its atomics as messages.
                least["am_bytes"] += step.size * step.count
        return dict(least)


LOADS = (
    MpiLoad("openmpi", "allocated", False, POLLING),
    MpiLoad("openmpi", "created", False, POLLING),
    MpiLoad("openmpi", "dynamic", False, POLLING),
    MpiLoad("openmpi", "symmetric heap", False, POLLING),
    MpiLoad("openmpi", "allocated", True, COMPUTING),
    MpiLoad("openmpi", "created", True, COMPUTING),
    MpiLoad("mpich", "allocated", False, POLLING),
    MpiLoad("mpich", "created", False, POLLING),
)


def own_shared_memory(mpi: MpiName) -> Contender:
    return Contender("own shared memory", OWN_SHARED_MEMORY[mpi])


def mpi_command(
    runner: Runner,
    contender: Contender,
    mpi: MpiName,
    mpiexec: Path,
    words: Sequence[str],
    options: Sequence[str] = TWO_PINNED_RANKS,
) -> list[str]:
    """Stock runs get only the launcher's settings that make the MPI use UCX."""
    without_zipc = [] if contender.uses_zipc else ["env", *(f"-u{name}" for name in ZIPC_ONLY)]
    command = [*without_zipc, str(mpiexec), *options, *words]
    return [str(LOOPBACK), *runner.launched(contender, command, "--mpi", mpi)]


def _measure(comparison: Comparison, mpiexec: Path, load: MpiLoad) -> list[SpeedRow]:
    runner = comparison.runner

    def run(contender: Contender) -> Samples:
        command = mpi_command(runner, contender, load.mpi, mpiexec, load.words(runner.programs))
        return runner.samples(command, contender, load.least_counts())

    # Alone, posix has no way to a computing target's memory.
    rivals = [stock("sm,self"), *([] if load.computing else [stock("posix,self")])]
    beside = [] if load.flavor == "symmetric heap" else [own_shared_memory(load.mpi)]
    results = comparison.run(f"{load.client()}, {load.flavor}", [ZIPC, *rivals, *beside], run)
    return [
        results.fill(load.row(step), str(index), ZIPC, rivals, beside)
        for index, step in enumerate(load.steps)
    ]


def measure_mpi_loads(
    comparison: Comparison, launchers: Mapping[MpiName, Path | None]
) -> list[SpeedRow]:
    rows: list[SpeedRow] = []
    for load in (load.narrowed(comparison.wanted, comparison.effort) for load in LOADS):
        if mpiexec := launchers[load.mpi]:
            rows += _measure(comparison, mpiexec, load) if load.steps else []
        elif load.steps:
            show_progress(f"{load.client()}, {load.flavor}: missing; see contrib/clients.sh\n")
    return rows
