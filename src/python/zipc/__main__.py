"""Becomes the zipc command that the wheel carries."""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path

from zipc import _COMMAND


def main() -> None:
    words = sys.argv[1:]
    if words in (["doctor"], ["doctor", "--json"]):
        words.append(sys.executable)
    # Python ignores these signals and may set a locale variable, and a job would inherit both.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    settings = (
        each.partition(b"=") for each in Path("/proc/self/environ").read_bytes().split(b"\0")
    )
    os.execve(_COMMAND, ["zipc", *words], {name: value for name, _, value in settings if name})


if __name__ == "__main__":
    main()
