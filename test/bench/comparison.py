"""Runs contenders in turn, until each has run often enough at one distance between the cores."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from distance import DISTANCES, Distance
from results import SpeedRow, record
from runners import Contender, Runner, Sample, Samples, show_progress


class Results:
    def __init__(self) -> None:
        self._samples: dict[str, dict[str, list[Sample]]] = defaultdict(lambda: defaultdict(list))

    def of(self, contender: Contender) -> dict[str, list[Sample]]:
        return self._samples[contender.name]

    def fill(
        self,
        row: SpeedRow,
        name: str,
        ours: Contender,
        rivals: Sequence[Contender],
        beside: Sequence[Contender] = (),
    ) -> SpeedRow:
        """Gives the row the samples of that name."""
        row.zipc.samples += self.of(ours)[name]
        for series, contenders in ((row.rivals, rivals), (row.beside, beside)):
            for contender in contenders:
                record(series, contender.name, self.of(contender)[name])
        return row


@dataclass(frozen=True)
class Comparison:
    runner: Runner
    wanted: Callable[[str], bool]  # By the name of a row.
    rounds: int
    effort: float
    wait_seconds: float  # For the other distance.

    def run(
        self, title: str, contenders: Sequence[Contender], run_once: Callable[[Contender], Samples]
    ) -> Results:
        show_progress(f"{title} ")
        results = Results()
        runs: Counter[tuple[str, Distance]] = Counter()
        order = list(contenders)
        attempts_left = 4 * (self.rounds + 1) * len(order)
        waited = 0.0

        def is_done(distance: Distance) -> bool:
            return all(runs[each.name, distance] >= self.rounds for each in order)

        while attempts_left > 0 and not all(map(is_done, DISTANCES)):
            distance = self.runner.distance()
            if any(map(is_done, DISTANCES)) and waited >= self.wait_seconds:
                break
            if is_done(distance):
                time.sleep(0.1)
                waited += 0.1
                continue
            contender = min(order, key=lambda each: runs[each.name, distance])
            samples = run_once(contender)
            attempts_left -= 1
            order.append(order.pop(0))  # So that none is always first.
            for name, some in samples.items():
                results.of(contender)[name] += some
            seen = Counter(sample.distance for some in samples.values() for sample in some)
            for distance, _ in seen.most_common(1):
                runs[contender.name, distance] += 1
                show_progress(distance[0])
        show_progress("\n")
        return results
