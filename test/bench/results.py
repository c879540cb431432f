"""Medians, spread and ratios, as a table and as JSON."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace

from distance import DISTANCES, Distance
from runners import MIB, Sample

BARE_SHARE = 0.9  # A row is also met at this share of the bare machine.


@dataclass
class Series:
    """The samples of one contender."""

    name: str
    samples: list[Sample] = field(default_factory=list)

    def at(self, distance: Distance) -> "Series":
        return Series(self.name, [each for each in self.samples if each.distance == distance])

    def rates(self) -> list[float]:
        return [sample.rate for sample in self.samples]

    def median(self) -> float:
        return statistics.median(self.rates())

    def spread(self) -> float:
        """Half the range between the quartiles, as a share of the median."""
        if len(self.samples) < 2:
            return 0.0
        low, _, high = statistics.quantiles(self.rates(), n=4, method="inclusive")
        return (high - low) / 2 / self.median()

    def as_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "rates": self.rates(),
            "median": self.median(),
            "spread": self.spread(),
        }


@dataclass
class SpeedRow:
    work: str
    size: int  # 0 for a whole program.
    target: float | None  # The ratio to the best rival that zipc is to reach.
    as_time: bool = False  # Even though the size is large.
    limit_seconds: float | None = None  # A target that needs no rival.
    far_target: float | None = None  # If it differs.
    cores: Distance | None = None  # Only once the row has been split.
    zipc: Series = field(default_factory=lambda: Series("zipc"))
    rivals: dict[str, Series] = field(default_factory=dict)
    bare: dict[str, Series] = field(default_factory=dict)
    beside: dict[str, Series] = field(default_factory=dict)  # Shown, but no target rests on them.

    def split(self) -> list["SpeedRow"]:
        """A row for each distance at which zipc and all of its rivals have samples."""

        def at(distance: Distance, contenders: dict[str, Series]) -> dict[str, Series]:
            parts = {name: series.at(distance) for name, series in contenders.items()}
            return {name: series for name, series in parts.items() if series.samples}

        rows = [
            replace(
                self,
                cores=distance,
                target=self.far_target if distance == "far" and self.far_target else self.target,
                zipc=self.zipc.at(distance),
                rivals=at(distance, self.rivals),
                bare=at(distance, self.bare),
                beside=at(distance, self.beside),
            )
            for distance in DISTANCES
        ]
        return [row for row in rows if row.zipc.samples and len(row.rivals) == len(self.rivals)]

    def ratio(self) -> float | None:
        rival = best(self.rivals)
        return self.over(rival) if rival else None

    def met(self) -> bool | None:
        """None if the row has no target."""
        rival, bare = best(self.rivals), best(self.bare)
        if self.limit_seconds is not None:
            return 1 / self.zipc.median() < self.limit_seconds
        if rival is not None and self.target is None:
            return None
        by_rival = rival is not None and self.target is not None and self.over(rival) >= self.target
        return by_rival or (bare is not None and self.over(bare) >= BARE_SHARE)

    def over(self, other: Series) -> float:
        return self.zipc.median() / other.median()

    def cells(self) -> list[str]:
        rival, bare = best(self.rivals), best(self.bare)
        cells = [self.work, _size(self.size), self.cores or "", self._speed(self.zipc)]
        cells += [self._speed(rival), rival.name, f"{self.over(rival):.2f}x"] if rival else [""] * 3
        limit = f"{self.limit_seconds * 1e3:g} ms" if self.limit_seconds else ""
        cells += [f"{self.target:g}x" if self.target else limit]
        cells += [self._speed(bare), f"{self.over(bare):.2f}x"] if bare else [""] * 2
        others = [one for one in (*self.beside.values(), *self.rivals.values()) if one is not rival]
        also = "; ".join(f"{one.name} {self._speed(one)}" for one in others)
        return [*cells, _verdict(self.met()), also]

    def as_json(self) -> dict[str, object]:
        bare = best(self.bare)
        return {
            "work": self.work,
            "bytes": self.size,
            "cores": self.cores,
            "zipc": self.zipc.as_json(),
            "rivals": [series.as_json() for series in self.rivals.values()],
            "beside": [series.as_json() for series in self.beside.values()],
            "bare": bare.as_json() if bare else None,
            "ratio": self.ratio(),
            "bare_ratio": self.over(bare) if bare else None,
            "target": self.target,
            "limit_seconds": self.limit_seconds,
            "met": self.met(),
        }

    def _speed(self, series: Series) -> str:
        rate = series.median()
        as_time = self.as_time or self.size < 1024
        value = f"{1e9 / rate:,.0f} ns" if as_time else f"{rate * self.size / 1e9:.1f} GB/s"
        if self.size == 0:
            value = f"{1e3 / rate:,.1f} ms"
        return f"{value} ±{series.spread():.0%}"


@dataclass(frozen=True)
class MemoryRow:
    what: str
    measured_bytes: int
    limit_bytes: int

    def met(self) -> bool:
        return self.measured_bytes < self.limit_bytes

    def cells(self) -> list[str]:
        measured = f"{self.measured_bytes / 1024:,.0f} KiB"
        return [self.what, measured, f"under {_size(self.limit_bytes)}", _verdict(self.met())]

    def as_json(self) -> dict[str, object]:
        return {**asdict(self), "met": self.met()}


@dataclass(frozen=True)
class ScaleRow:
    each: str
    cost: str
    unit: str
    few: int
    at_few: float
    many: int
    at_many: float

    def cells(self) -> list[str]:
        costs = [f"{cost:,.0f} {self.unit}" for cost in (self.at_few, self.at_many)]
        ratio = f"{self.at_many / self.at_few:.2f}x" if self.at_few > 0 else ""
        return [self.each, self.cost, f"{self.few:,}", costs[0], f"{self.many:,}", costs[1], ratio]

    def as_json(self) -> dict[str, object]:
        return asdict(self)


@dataclass(frozen=True)
class NodeRow:
    job: str
    figure: str
    zipc: float
    stock: float

    def cells(self) -> list[str]:
        values = [f"{value:,.1f}" for value in (self.zipc, self.stock)]
        return [self.job, self.figure, *values, f"{self.zipc / self.stock:.2f}x"]

    def as_json(self) -> dict[str, object]:
        return asdict(self)


def record(contenders: dict[str, Series], name: str, samples: Iterable[Sample]) -> None:
    contenders.setdefault(name, Series(name)).samples += samples


def best(contenders: dict[str, Series]) -> Series | None:
    return max(contenders.values(), key=Series.median) if contenders else None


def speed_table(rows: Sequence[SpeedRow]) -> str:
    heads = ["work", "size", "cores", "zipc", "rival", "which", "ratio", "target", "bare", "ratio"]
    lines = [[*heads, "met", "others"], *(row.cells() for row in rows)]
    used = [at for at in range(len(lines[0])) if any(line[at] for line in lines[1:])]
    lines = [[line[at] for at in used] for line in lines]
    return _table(lines[0], lines[1:]) if rows else ""


def geometric_means(rows: Sequence[SpeedRow]) -> str:
    means = []
    for distance in DISTANCES:
        ratios = [row.ratio() for row in rows if row.cores == distance]
        if logarithms := [math.log(ratio) for ratio in ratios if ratio]:
            means.append(f"{distance} {math.exp(statistics.fmean(logarithms)):.2f}x")
    return f"Geometric mean of the ratios: {', '.join(means)}" if means else ""


def memory_table(rows: Sequence[MemoryRow]) -> str:
    heads = ["resident memory", "measured", "target", "met"]
    return _table(heads, [row.cells() for row in rows]) if rows else ""


def scale_table(rows: Sequence[ScaleRow]) -> str:
    heads = ["for each", "CPU time or resident memory", "count", "cost", "count", "cost", "ratio"]
    return _table(heads, [row.cells() for row in rows]) if rows else ""


def node_table(rows: Sequence[NodeRow]) -> str:
    heads = ["full node", "for each process", "zipc", "sm,self", "ratio"]
    return _table(heads, [row.cells() for row in rows]) if rows else ""


def _table(heads: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        "| " + " | ".join(map(str.ljust, cells, widths)) + " |" for cells in [heads, rule, *rows]
    )


def _size(size: int) -> str:
    if size == 0:
        return ""
    if size > 1024 and size % 1024 != 0:
        return f"{size // 10**6} MB" if size >= 10**6 else f"{size // 1000} KB"
    if size >= MIB:
        return f"{size // MIB} MiB"
    return f"{size // 1024} KiB" if size >= 1024 else f"{size} B"


def _verdict(met: bool | None) -> str:
    return {True: "yes", False: "NO", None: ""}[met]
