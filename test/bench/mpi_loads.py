"""Rows for one-sided MPI: on zipc, on stock UCX, and on the MPI's own shared memory."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from results import SpeedRow
from runners import MIB, ZIPC, Contender, Runner, interleaved, run_for_figures, show_progress, stock

MpiName = Literal["openmpi", "mpich"]
Flavor = Literal["allocated", "created"]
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
OPENMPI_TARGETS: Mapping[tuple[Flavor, Access, int], float] = {
    ("allocated", "get", 8): 10,
    ("allocated", "fetch", 8): 5,
    ("created", "put", 8): 2,
    ("created", "get", 8): 2,
}


@dataclass(frozen=True)
class Step:
    access: Access
    size: int
    count: int


POLLING = (
    Step("put", 8, 20_000),
    Step("get", 8, 20_000),
    Step("fetch", 8, 20_000),
    Step("put", MIB, 100),
    Step("get", MIB, 100),
)
COMPUTING = (Step("put", 8, 100), Step("get", 8, 100), Step("fetch", 8, 100))


@dataclass(frozen=True)
class MpiLoad:
    """One run of mpi-load, which makes a row of each step."""

    mpi: MpiName
    flavor: Flavor
    computing: bool
    steps: Sequence[Step]

    def row(self, step: Step) -> SpeedRow:
        access = "fetch-and-op" if step.access == "fetch" else step.access
        work = f"{TITLES[self.mpi]} {access}, {self.flavor}"
        if self.computing:
            work += ", computing, p99"
            return SpeedRow(work, step.size, None, limit_seconds=TAIL_LIMIT_SECONDS)
        targets = OPENMPI_TARGETS if self.mpi == "openmpi" else {}
        return SpeedRow(
            work, step.size, targets.get((self.flavor, step.access, step.size), NO_SLOWER)
        )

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
            if step.access != "fetch":
                least[f"{step.access}_bytes"] += step.size * step.count
            elif self.mpi == "openmpi":
                least["atomics"] += step.count
            else:  # MPICH sends its atomics as messages.
                least["am_bytes"] += step.size * step.count
        return dict(least)


LOADS = (
    MpiLoad("openmpi", "allocated", False, POLLING),
    MpiLoad("openmpi", "created", False, POLLING),
    MpiLoad("openmpi", "allocated", True, COMPUTING),
    MpiLoad("openmpi", "created", True, COMPUTING),
    MpiLoad("mpich", "created", False, POLLING),
)


def mpi_load_command(runner: Runner, mpi: MpiName, mpiexec: Path, *options: str) -> list[str]:
    """Every contender goes through the launcher, which keeps the settings that it finds."""
    launcher = [str(LOOPBACK), str(runner.launcher), "run", "--mpi", mpi]
    return [*launcher, str(mpiexec), *options, str(runner.programs / f"mpi-load.{mpi}")]


def _measure(runner: Runner, mpiexec: Path, load: MpiLoad, rounds: int) -> list[SpeedRow]:
    command = mpi_load_command(runner, load.mpi, mpiexec, "-n", "2", "--bind-to", "core")
    command += [load.flavor, "computing" if load.computing else "polling"]
    command += [f"{step.access}:{step.size}:{step.count}" for step in load.steps]
    # Alone, posix has no way to a computing target's memory.
    rivals = [stock("sm,self"), *([] if load.computing else [stock("posix,self")])]
    own = Contender("own shared memory", OWN_SHARED_MEMORY[load.mpi])
    rows = [load.row(step) for step in load.steps]
    for turn in interleaved(f"{TITLES[load.mpi]}, {load.flavor}", [ZIPC, *rivals, own], rounds):
        for contender in turn:
            rates = run_for_figures(command, contender, load.least_counts())
            for index, row in enumerate(rows):
                row.add(contender.name, rates[str(index)], is_rival=contender in rivals)
    return rows


def measure_mpi_loads(
    runner: Runner,
    launchers: Mapping[MpiName, Path | None],
    wanted: Callable[[str], bool],
    rounds: int,
    effort: float,
) -> list[SpeedRow]:
    rows: list[SpeedRow] = []
    for load in (load.narrowed(wanted, effort) for load in LOADS):
        if mpiexec := launchers[load.mpi]:
            rows += _measure(runner, mpiexec, load, rounds) if load.steps else []
        elif load.steps:
            show_progress(f"{TITLES[load.mpi]}, {load.flavor}: missing; see contrib/clients.sh\n")
    return rows
