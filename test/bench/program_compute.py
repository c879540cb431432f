"""A program that only computes and allocates. Its argument names the heap that it should have.

It prints how often each part, and the whole process, could run in a second.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

START = time.perf_counter() - time.process_time()

import numpy as np  # noqa: E402


def stencil() -> None:
    grid = np.random.default_rng(1).random((2048, 2048))
    for _ in range(15):
        around = grid[2:, 1:-1] + grid[:-2, 1:-1] + grid[1:-1, 2:] + grid[1:-1, :-2]
        grid[1:-1, 1:-1] = 0.25 * around


def small() -> None:
    values = np.linspace(0, 1, 16384)
    for _ in range(15000):
        values = (values * values + 1) * 0.25 - values * 0.125


def fresh() -> None:
    for count in range(4):
        arrays = [np.zeros(4 << 20) for _ in range(8)]
        for array in arrays:
            array += count + 1
        assert sum(array.sum() for array in arrays) == (count + 1) * (32 << 20)
        del arrays, array


def objects() -> None:
    for _ in range(3):
        table = {str(number): [number] * 100 for number in range(100_000)}
        assert len(",".join(sorted(table))) > len(table)


if __name__ == "__main__":
    parts: tuple[Callable[[], None], ...] = (stencil, small, fresh, objects)
    for part in parts:
        start = time.perf_counter()
        part()
        print(part.__name__, 1 / (time.perf_counter() - start))
    print("whole", 1 / (time.perf_counter() - START))
    is_shared = "zipc-heap" in Path("/proc/self/maps").read_text()
    assert is_shared == (sys.argv[1] == "shared heap"), "it ran on the other heap"
