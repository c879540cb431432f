"""Tells near cores from far ones; see src/tools/common/core_distance.h."""

import ctypes
import mmap
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

Distance = Literal["near", "far"]
DISTANCES: tuple[Distance, ...] = ("near", "far")
PROBE_BYTES = 4096


class Probe:
    def __init__(self, library: Path, file: int = -1) -> None:
        self._measure = ctypes.CDLL(str(library)).measure_core_distance
        self._page = (ctypes.c_char * PROBE_BYTES).from_buffer(mmap.mmap(file, PROBE_BYTES))

    def look(self, side: int) -> Distance:
        """Sides 0 and 1 call it together, and the answer of side 0 counts."""
        index: int = self._measure(self._page, side)
        return DISTANCES[index]

    def between_first_cores(self) -> Distance:
        cores = sorted(os.sched_getaffinity(0))

        def look_from_own_core(side: int) -> Distance:
            os.sched_setaffinity(0, [cores[side % len(cores)]])
            return self.look(side)

        with ThreadPoolExecutor(2) as threads:
            return list(threads.map(look_from_own_core, (0, 1)))[0]


class Sampler:
    """For one of a program's two processes, as in sampler.h."""

    def __init__(self, side: int) -> None:
        self._side = side
        with Path(os.environ["PROBE_FILE"]).open("r+b") as file:
            self._probe = Probe(Path(os.environ["PROBE_LIBRARY"]), file.fileno())

    def take(self, name: str, work: Callable[[], object], operations: int = 1) -> None:
        before = self._probe.look(self._side)
        start = time.perf_counter()
        work()
        rate = operations / (time.perf_counter() - start)
        if self._probe.look(self._side) == before and self._side == 0:
            print(f"{name}@{before} {rate}", flush=True)
