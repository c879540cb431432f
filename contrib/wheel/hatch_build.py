"""Fills the wheel: it runs configure and make once for each UCX release that wheels carry."""

from __future__ import annotations

import importlib.metadata
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The module for 1.22 serves 1.23 too. The last build also supplies all that is not a module.
UCX_RELEASES = ("1.21.0", "1.22.0")
SOURCES = ("configure.ac", "Makefile.am", "README.md", "contrib", "docs", "m4", "src", "test")


def run(directory: Path, *words: str | Path) -> None:
    if shutil.which(words[0]) is None:
        sys.exit(f"zipc: building needs {words[0]}; install autoconf, automake, libtool and make")
    if subprocess.run(words, cwd=directory, check=False).returncode != 0:
        sys.exit(f"zipc: {Path(words[0]).name} failed; the lines above say why")


def cuda_options() -> list[str]:
    """With no Toolkit, NVIDIA's headers are enough for all of zipc_cuda but its gather kernel."""
    if shutil.which(os.environ.get("NVCC", "nvcc")):
        return ["--with-cuda"]
    runtime = importlib.metadata.distribution("nvidia-cuda-runtime-cu12")
    return [f"--with-cuda={runtime.locate_file('nvidia/cuda_runtime')}", "NVCC=no"]


def build(work: Path, release: str, *targets: str) -> None:
    directory = work / release
    directory.mkdir()
    # Two releases of one package cannot both be requirements of the build.
    fetch = ("install", "--quiet", "--no-deps", "--no-compile", "--target", "ucx")
    run(directory, sys.executable, "-m", "pip", *fetch, f"libucx-cu12=={release}")
    ucx = directory / "ucx" / "libucx"
    options = ("--quiet", "--prefix=/zipc", "--libdir=/zipc/lib", "--with-clients=no")
    run(directory, work / "source/configure", *options, f"--with-ucx={ucx}", *cuda_options())
    # With no search path to that UCX: the module is only ever loaded beside the program's own.
    variables = (f"DESTDIR={work}", f"UCX_LDFLAGS=-L{ucx}/lib")
    jobs = () if "-j" in os.environ.get("MAKEFLAGS", "") else (f"-j{len(os.sched_getaffinity(0))}",)
    run(directory, "make", "-s", *jobs, *variables, *targets)


def files_of_wheel(prefix: Path) -> dict[str, Path]:
    """A wheel holds no links, so each name that is needed gets a copy."""
    libraries = prefix / "lib" / "zipc"
    wanted = [prefix / "bin/zipc", *libraries.glob("*.*"), *libraries.glob("*/libuct_zipc.so.0")]
    files = {str(file.relative_to(prefix)): file for file in wanted if file.is_file()}
    for ending in (".so", ".so.0", ".so.0.0.0"):
        files[f"lib/ucx/libuct_zipc{ending}"] = libraries / "libzipc_preload.so"
    return files


class AutotoolsHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            sys.exit("zipc: it has no editable form; install it without -e")
        # Autotools cannot build under a path with a space, where the checkout may well be.
        self.work = tempfile.TemporaryDirectory(prefix="zipc-wheel-")
        work = Path(self.work.name)
        (work / "source").mkdir()
        run(Path(self.root), "cp", "-R", *SOURCES, work / "source")
        run(work / "source", "autoreconf", "--install", "--force")
        for release in UCX_RELEASES[:-1]:
            build(work, release, "install-moduleLTLIBRARIES")
        build(work, UCX_RELEASES[-1], "install")
        for name, file in files_of_wheel(work / "zipc").items():
            copy = work / "wheel" / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
            if copy.suffix != ".py":
                run(work, os.environ.get("STRIP", "strip"), "--strip-debug", copy)
        build_data["force_include"][str(work / "wheel")] = "zipc"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.work.cleanup()
