"""zipc's recipe for Spack 1.0 and later. See docs/sites/README.md."""

# Spack is not in the linter's environment, so mypy knows neither its modules nor the base class.
# mypy: disable-error-code="import-not-found,misc"

import os
import shlex
import subprocess

from spack.package import EnvironmentModifications, depends_on, variant, version
from spack_repo.builtin.build_systems.autotools import AutotoolsPackage

# These are lists, to which zipc adds its entries.
LISTS = ("LD_PRELOAD", "LD_LIBRARY_PATH", "UCX_PLUGIN_PATH", "ASAN_OPTIONS")


class Zipc(AutotoolsPackage):
    """A one-sided, zero-copy UCX transport for processes on one host."""

    # Spack takes the tarball that `make dist` writes from the current directory, or from a mirror.
    url = f"file://{os.getcwd()}/zipc-0.1.0.tar.gz"
    manual_download = True

    version("0.1.0")

    variant("cuda", default=False, description="Build zipc_cuda, for GPU memory")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("cli11", type="build")
    depends_on("nlohmann-json", type="build")
    depends_on("ucx@1.13:1.23")
    depends_on("ucx+cuda", when="+cuda")
    depends_on("cuda@12:13", type="build", when="+cuda")

    def configure_args(self) -> "list[str]":
        cuda = self.spec["cuda"].prefix if self.spec.satisfies("+cuda") else "no"
        return [f"--with-ucx={self.spec['ucx'].prefix}", f"--with-cuda={cuda}", "--with-clients=no"]

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        # In an empty environment the command prints only zipc's own entries.
        exports = subprocess.check_output([self.prefix.bin.zipc, "env"], env={}).decode()
        for line in exports.splitlines():
            name, value = shlex.split(line)[1].split("=", 1)
            if name in LISTS:
                for entry in value.split(":"):
                    env.append_path(name, entry)
            else:
                env.set(name, value)
