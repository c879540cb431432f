"""zipc, a UCX transport for processes on one host. Call enable() before anything imports UCX."""

from __future__ import annotations

import ctypes
import os
import re
import shlex
import subprocess
import warnings
from pathlib import Path

__all__ = ["enable"]

_PREFIX = Path(__file__).resolve().parent
_COMMAND = _PREFIX / "bin" / "zipc"
_LOADER = _PREFIX / "lib" / "zipc" / "libzipc_preload.so"


def _is_loaded(file_name_pattern: bytes) -> bool:
    mappings = Path("/proc/self/maps").read_bytes()
    return re.search(b"/" + file_name_pattern + b"[^/\n]*$", mappings, re.MULTILINE) is not None


def enable(*, mpi: str | None = None) -> bool:
    """Makes UCX load zipc, in this process and in those that it starts from now on.

    It does what 'zipc run' does, and `mpi` is that command's --mpi: "openmpi" or "mpich".
    If it cannot take effect in this process, it gives a RuntimeWarning and returns False.
    """
    options = [] if mpi is None else [f"--mpi={mpi}"]
    listing = subprocess.run([str(_COMMAND), "env", *options], capture_output=True, check=False)
    complaint = os.fsdecode(listing.stderr).strip()
    if listing.returncode == 2:
        raise ValueError(f"mpi takes 'openmpi' or 'mpich', not {mpi!r}")
    if listing.returncode != 0:
        warnings.warn(complaint, RuntimeWarning, stacklevel=2)
        return False
    before = dict(os.environ)
    # Each line is: export NAME='VALUE'
    for setting in shlex.split(os.fsdecode(listing.stdout))[1::2]:
        name, value = setting.split("=", 1)
        os.environ[name] = value
    # An MPI reads its settings as it starts, whether or not it has loaded UCX.
    missed_mpi = mpi is not None and before != dict(os.environ) and _is_loaded(rb"libmpi(ch)?\.so")
    if _is_loaded(rb"libzipc_preload\.so") and not missed_mpi:
        return True
    if missed_mpi or _is_loaded(rb"libucs[-.]"):
        warnings.warn(
            "zipc.enable() came too late for this process, which has loaded UCX or MPI already; "
            "call it before importing nixl, ucxx or mpi4py, or start the program with 'zipc run'",
            RuntimeWarning,
            stacklevel=2,
        )
        return False
    # Libraries that are loaded later see it first, as if it had been preloaded.
    ctypes.CDLL(str(_LOADER), ctypes.RTLD_GLOBAL)
    return True
