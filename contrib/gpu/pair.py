"""Runs the two sides of a test or a benchmark, each in a fresh process."""

import json
import multiprocessing
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from pathlib import Path

Side = Callable[[Connection], None]


def report_progress() -> None:
    """Tells the bundle's runner that this is no hang."""
    with open(os.environ.get("TEST_PROGRESS_FILE", os.devnull), "a") as file:
        file.write(".")


def run_pair(first: Side, second: Side) -> Counter[str]:
    """Gives the sums of zipc's counters. It exits as soon as a side fails."""
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as reports:
        os.environ["UCX_ZIPC_REPORT"] = f"{reports}/%p.json"
        running = [
            context.Process(target=side, args=(end,), daemon=True)
            for side, end in zip((first, second), context.Pipe(), strict=True)
        ]
        for process in running:
            process.start()
        while running:
            ended = wait([process.sentinel for process in running])
            for process in [process for process in running if process.sentinel in ended]:
                process.join()
                running.remove(process)
                if process.exitcode != 0:
                    sys.exit(f"a process ended with status {process.exitcode}")
        counters: Counter[str] = Counter()
        for report in Path(reports).iterdir():
            counters.update(json.loads(report.read_text()))
        return counters


def expect_on_gpu(counters: Counter[str], expected: int) -> None:
    carried = counters["cuda_put_bytes"] + counters["cuda_get_bytes"]
    if carried != expected:
        sys.exit(
            f"zipc_cuda carried {carried} bytes, not {expected}; "
            f"it sent {counters['cuda_staged_bytes']} more through host memory"
        )
