"""Rows for whole programs, with and without the shared heap."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from comparison import Comparison
from mpi_loads import LOOPBACK, NO_SLOWER, mpi_command, own_shared_memory
from results import SpeedRow
from runners import BARE, MIB, SHARED_HEAP, ZIPC, Contender, Samples, show_progress, stock

HERE = Path(__file__).resolve().parent
ONE_THREAD = ("env", "OMP_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1")


@dataclass(frozen=True)
class Figure:
    title: str
    target: float
    with_heap: float


@dataclass(frozen=True)
class Program:
    name: str
    figures: Mapping[str, Figure]  # By the names of its samples.
    least_bytes: int

    def words(self, python: str) -> list[str]:
        return [*ONE_THREAD, python, "-B", str(HERE / f"program_{self.name}.py")]

    def least_counts(self, contender: Contender) -> dict[str, int]:
        return {"mapped_bytes" if contender.has_shared_heap else "all_bytes": self.least_bytes}


FFT = Program(
    "fft",
    {
        "fft": Figure("FFT of 128³, there and back", NO_SLOWER, 1),
        "fft-transposes": Figure("transposes of that FFT", NO_SLOWER, 1.5),
        "transpose-1024": Figure("transpose of 1024², with local work", NO_SLOWER, 1),
        "alltoall-1024": Figure("Alltoall of 1024²", NO_SLOWER, 1.5),
        "transpose-2048": Figure("transpose of 2048², with local work", NO_SLOWER, 1),
        "alltoall-2048": Figure("Alltoall of 2048²", NO_SLOWER, 1.5),
    },
    100 * MIB,
)
LAMMPS = Program("lammps", {"steps": Figure("LAMMPS, 32,000 atoms, a step", NO_SLOWER, 0.97)}, MIB)
NIXL = Program(
    "nixl",
    {
        "READ": Figure("NIXL reads 2,048 blocks of 32 KiB", 2, 3),
        "WRITE": Figure("NIXL writes them", 2, 3),
    },
    512 * MIB,
)
COMPUTE = {
    "stencil": "NumPy stencil, 32 MiB temporaries",
    "small": "NumPy on 128 KiB arrays",
    "fresh": "NumPy fills 256 MiB anew",
    "objects": "Python objects",
    "whole": "the whole process",
}


def _measure(
    comparison: Comparison, program: Program, python: str, rivals: list[Contender]
) -> list[SpeedRow]:
    runner = comparison.runner

    def run(contender: Contender) -> Samples:
        words = program.words(python)
        if program is NIXL:
            # Without InfiniBand, the wheel's libnl may crash as Python exits.
            command = [str(LOOPBACK), "env", "UCX_MODULES=^ib", *runner.launched(contender, words)]
        else:
            command = mpi_command(
                runner, contender, "openmpi", Path(python).with_name("mpiexec"), words
            )
        return runner.samples(command, contender, program.least_counts(contender))

    # NIXL's users leave UCX_TLS unset.
    ours = [ZIPC, SHARED_HEAP]
    if program is NIXL:
        ours = [contender.with_settings(contender.name, UCX_TLS="all") for contender in ours]
    results = comparison.run(program.name, [*ours, *rivals], run)
    return [
        results.fill(row, name, contender, rivals)
        for name, figure in program.figures.items()
        for contender, row in (
            (ours[0], SpeedRow(figure.title, 0, figure.target)),
            (ours[1], SpeedRow(f"{figure.title}, shared heap", 0, figure.with_heap)),
        )
    ]


def _measure_compute(comparison: Comparison, python: str) -> list[SpeedRow]:
    """The program has one process and no UCX, and checks for itself which heap it has."""
    runner = comparison.runner
    ordinary = BARE.with_settings("ordinary heap")

    def run(contender: Contender) -> Samples:
        words = [*Program("compute", {}, 0).words(python), contender.name]
        return runner.between_probes(lambda: runner.figures(runner.launched(contender, words)))

    results = comparison.run("compute", [SHARED_HEAP, ordinary], run)
    return [
        results.fill(SpeedRow(f"{title}, shared heap", 0, 0.97), name, SHARED_HEAP, [ordinary])
        for name, title in COMPUTE.items()
    ]


def measure_programs(comparison: Comparison, python: str, nixl_python: str) -> list[SpeedRow]:
    def is_due(name: str, interpreter: str) -> bool:
        is_wanted = comparison.wanted(f"programs, {name}")
        if is_wanted and not interpreter:
            show_progress(f"{name}: missing; see contrib/clients.sh\n")
        return is_wanted and bool(interpreter)

    rows = []
    for program in (FFT, LAMMPS):
        if is_due(program.name, python):
            rivals = [own_shared_memory("openmpi"), stock("sm,self"), stock("posix,self")]
            rows += _measure(comparison, program, python, rivals)
    if is_due("nixl", nixl_python):
        libraries = next(Path(nixl_python).parents[1].glob("lib/*/site-packages/nixl_cu12.libs"))
        with comparison.runner.adopting(libraries):
            rows += _measure(comparison, NIXL, nixl_python, [stock("all")])
    if is_due("compute", python or nixl_python):
        rows += _measure_compute(comparison, python or nixl_python)
    return rows
