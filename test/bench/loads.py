"""Rows for what applications do: their own memory, scattered blocks, and owners that sleep."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from comparison import Comparison
from results import SpeedRow, record
from runners import BARE, KIB, MIB, ZIPC, Contender, Samples, stock

Figure = Literal["warm", "first", "first-posting"]
FIGURE_TITLES: dict[Figure, str] = {
    "warm": "",
    "first": ", first pass",
    "first-posting": ", posting",
}

BATCHING = ZIPC.with_settings("zipc", UCX_ZIPC_BATCH="y")
NOT_BATCHING = ZIPC.with_settings("batching off", UCX_ZIPC_BATCH="n")


@dataclass(frozen=True)
class Step:
    operation: Literal["put", "get", "tag"]
    size: int
    blocks: int
    passes: int
    targets: dict[Figure, float | None]  # One row for each.

    def scaled(self, effort: float) -> "Step":
        if self.blocks == 1 or effort >= 1:
            return replace(self, passes=max(1, int(self.passes * effort)))
        return replace(self, blocks=max(2, int(self.blocks * effort)))

    def word(self) -> str:
        return f"{self.operation}:{self.size}:{self.blocks}:{self.passes}"

    def moved_bytes(self) -> int:
        """With the first pass, and a warm-up as long as the warm passes."""
        return self.size * self.blocks * (1 + 2 * self.passes)


@dataclass(frozen=True)
class Load:
    """One run of ucp-load, which makes a row or more of each step."""

    family: str
    pool: Literal["allocated", "memfd", "malloc"]
    pool_size: int
    owner: Literal["polling", "sleeping"]
    steps: Sequence[Step]
    transports: Sequence[str] = ("sm,self", "posix,self")
    peer_failure: bool = False
    compares_batching: bool = False
    with_bare: bool = True

    def title(self, step: Step, figure: Figure) -> str:
        mode = ", peer-failure mode" if self.peer_failure else ""
        where = f"{self.pool}, {self.owner}{mode}"
        return f"{self.family} {step.operation}, {where}{FIGURE_TITLES[figure]}"

    def narrowed(self, wanted: Callable[[str], bool], effort: float) -> "Load":
        def chosen(step: Step) -> dict[Figure, float | None]:
            return {
                figure: target
                for figure, target in step.targets.items()
                if wanted(f"{self.title(step, figure)}, {step.size} bytes")
            }

        steps = [replace(step.scaled(effort), targets=chosen(step)) for step in self.steps]
        steps = [step for step in steps if step.targets]
        pool_size = max([int(self.pool_size * min(effort, 1)), *(step.size for step in steps)])
        return replace(self, steps=steps, pool_size=pool_size)

    def words(self) -> list[str]:
        mode = "peer" if self.peer_failure else "none"
        return [self.pool, str(self.pool_size), self.owner, mode, *map(Step.word, self.steps)]

    def rivals(self) -> list[Contender]:
        # Without the first, stock cannot connect in that mode; without the second, it drops cma.
        settings = {"UCX_MM_ERROR_HANDLING": "y", "UCX_RNDV_THRESH": "inf"}
        return [
            stock(transports).with_settings(transports, **(settings if self.peer_failure else {}))
            for transports in self.transports
        ]

    def least_counts(self) -> dict[str, int]:
        least: Counter[str] = Counter()
        for step in self.steps:
            moved = step.moved_bytes()
            least["put_bytes" if step.operation == "put" else "get_bytes"] += moved
            if self.pool == "allocated":
                least["mapped_bytes"] += moved
            elif self.pool == "memfd":  # It may be mapped only once it is reused.
                least["mapped_bytes"] += step.size * step.blocks * step.passes
        return dict(least)


def _large_steps(target: float) -> list[Step]:
    operations: tuple[Literal["put", "get", "tag"], ...] = ("tag", "put", "get")
    return [
        Step(operation, size, 1, 192 * MIB // size, {"warm": target})
        for operation in operations
        for size in (MIB, 16 * MIB)
    ]


def _kv_step(operation: Literal["put", "get"], size: int, target: float | None) -> Step:
    return Step(operation, size, 64 * MIB // size, 6, {"warm": target})


GIB = 1024 * MIB
CMA = ("sm,self",)  # Alone, posix emulates gets, which waits for the owner.
SMALL = (Step("put", 8, 1, 30_000, {"warm": 3}), Step("get", 8, 1, 30_000, {"warm": 3}))
KV_SHARED = (
    replace(_kv_step("get", 32 * KIB, 2), targets={"first": 1, "warm": 2}),
    _kv_step("put", 32 * KIB, 2),
    _kv_step("get", 4 * KIB, 2),
)
KV_POLLING = (
    replace(_kv_step("get", 32 * KIB, 1.5), targets={"first": None, "warm": 1.5}),
    _kv_step("put", 32 * KIB, 1.5),
    _kv_step("get", 4 * KIB, 2),
    _kv_step("put", 4 * KIB, 2),
)
KV_SLEEPING = (_kv_step("get", 32 * KIB, None), _kv_step("get", 4 * KIB, 2))
PIECES = (Step("get", 45_000, 100_000, 0, {"first": None, "first-posting": None}),)
HUGE = (Step("tag", 100_000_000, 1, 2, {"warm": 1}), Step("get", 100_000_000, 1, 2, {"warm": 1}))

LOADS = (
    Load("private", "malloc", 16 * MIB, "polling", _large_steps(1.7)),
    Load("private", "malloc", 16 * MIB, "sleeping", _large_steps(1), CMA),
    Load("private", "malloc", 4 * KIB, "polling", SMALL, with_bare=False),
    Load("KV", "allocated", GIB, "polling", KV_SHARED),
    Load("KV", "memfd", GIB, "polling", KV_SHARED, peer_failure=True),
    Load("KV", "malloc", GIB, "polling", KV_POLLING, compares_batching=True),
    Load("KV", "malloc", GIB, "sleeping", KV_SLEEPING, CMA, True, compares_batching=True),
    Load("many pieces", "malloc", 256 * MIB, "polling", PIECES, CMA, with_bare=False),
    Load("past the cache", "malloc", 100_000_000, "polling", HUGE, (*CMA, "tcp,self")),
)


def _measure(comparison: Comparison, load: Load) -> list[SpeedRow]:
    runner = comparison.runner
    rows = {
        f"{index}.{figure}": SpeedRow(
            load.title(step, figure), step.size, target, as_time=figure == "first-posting"
        )
        for index, step in enumerate(load.steps)
        for figure, target in step.targets.items()
    }

    def run(contender: Contender) -> Samples:
        if contender is BARE:
            command = runner.own_program("bare-load", load.words())
            return runner.between_probes(lambda: runner.figures(command))
        command = runner.own_program("ucp-load", load.words(), contender)
        return runner.samples(command, contender, load.least_counts())

    others = [NOT_BATCHING] * load.compares_batching + [BARE] * load.with_bare
    title = f"{load.family}, {load.pool}, {load.owner}"
    results = comparison.run(title, [BATCHING, *load.rivals(), *others], run)
    for key, row in rows.items():
        beside = [NOT_BATCHING] * load.compares_batching
        results.fill(row, key, BATCHING, load.rivals(), beside)
    for key, samples in results.of(BARE).items():
        index, way = key.split(".")
        if warm := rows.get(f"{index}.warm"):
            record(warm.bare, way, samples)
    return list(rows.values())


def measure_loads(comparison: Comparison) -> list[SpeedRow]:
    loads = [load.narrowed(comparison.wanted, comparison.effort) for load in LOADS]
    return [row for load in loads if load.steps for row in _measure(comparison, load)]
