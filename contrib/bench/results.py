"""Medians, spread and ratios, as a table and as JSON."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from runners import MIB

BARE_SHARE = 0.9  # A row is also met at this share of the bare machine.


@dataclass
class Series:
    """The rounds of one contender, in operations per second."""

    name: str
    rates: list[float] = field(default_factory=list)

    def median(self) -> float:
        return statistics.median(self.rates)

    def spread(self) -> float:
        """Half the range between the quartiles, as a share of the median."""
        if len(self.rates) < 2:
            return 0.0
        low, _, high = statistics.quantiles(self.rates, n=4, method="inclusive")
        return (high - low) / 2 / self.median()

    def as_json(self) -> dict[str, object]:
        return {**asdict(self), "median": self.median(), "spread": self.spread()}


@dataclass
class SpeedRow:
    work: str
    size: int
    target: float | None  # The ratio to the best rival that zipc is to reach.
    zipc: Series = field(default_factory=lambda: Series("zipc"))
    rivals: dict[str, Series] = field(default_factory=dict)
    bare: dict[str, Series] = field(default_factory=dict)

    def met(self) -> bool:
        rival, bare = best(self.rivals), best(self.bare)
        by_rival = rival is not None and self.target is not None and self.over(rival) >= self.target
        return by_rival or (bare is not None and self.over(bare) >= BARE_SHARE)

    def over(self, other: Series) -> float:
        return self.zipc.median() / other.median()

    def cells(self) -> list[str]:
        rival, bare = best(self.rivals), best(self.bare)
        cells = [self.work, _size(self.size), self._speed(self.zipc)]
        cells += [self._speed(rival), rival.name, f"{self.over(rival):.2f}x"] if rival else [""] * 3
        cells += [f"{self.target:g}x" if self.target else ""]
        cells += [self._speed(bare), f"{self.over(bare):.2f}x"] if bare else [""] * 2
        return [*cells, _verdict(self.met())]

    def as_json(self) -> dict[str, object]:
        rival, bare = best(self.rivals), best(self.bare)
        return {
            "work": self.work,
            "bytes": self.size,
            "zipc": self.zipc.as_json(),
            "rivals": [series.as_json() for series in self.rivals.values()],
            "bare": bare.as_json() if bare else None,
            "ratio": self.over(rival) if rival else None,
            "bare_ratio": self.over(bare) if bare else None,
            "target": self.target,
            "met": self.met(),
        }

    def _speed(self, series: Series) -> str:
        rate = series.median()
        value = (
            f"{1e9 / rate:,.0f} ns" if self.size < 1024 else f"{rate * self.size / 1e9:.1f} GB/s"
        )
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


def record(contenders: dict[str, Series], name: str, rate: float) -> None:
    contenders.setdefault(name, Series(name)).rates.append(rate)


def best(contenders: dict[str, Series]) -> Series | None:
    return max(contenders.values(), key=Series.median) if contenders else None


def tables(speeds: Sequence[SpeedRow], memory: Sequence[MemoryRow], with_targets: bool) -> str:
    heads = ["work", "size", "zipc", "rival", "which", "ratio", "target", "bare", "ratio", "met"]
    shown = [at for at, head in enumerate(heads) if with_targets or head not in ("target", "met")]
    lines = [[cells[at] for at in shown] for cells in [heads, *(row.cells() for row in speeds)]]
    text = _table(lines[0], lines[1:])
    if memory:
        heads = ["resident memory", "measured", "target", "met"]
        text += "\n\n" + _table(heads, [row.cells() for row in memory])
    return text


def _table(heads: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        "| " + " | ".join(map(str.ljust, cells, widths)) + " |" for cells in [heads, rule, *rows]
    )


def _size(size: int) -> str:
    if size >= MIB:
        return f"{size // MIB} MiB"
    return f"{size // 1024} KiB" if size >= 1024 else f"{size} B"


def _verdict(met: bool) -> str:
    return "yes" if met else "NO"
