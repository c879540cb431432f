.PHONY: gpu-bundle
if TEST_CUDA
EXTRA_PROGRAMS += gpu-bench gpu-probe
CLEANFILES += gpu-bench gpu-probe
gpu_bench_SOURCES = contrib/gpu/bench.cc
gpu_bench_LDADD = libsessions.a $(UCP_LIBS) $(DRIVER_LIB)
gpu_bench_LDFLAGS = $(UCX_LDFLAGS)
EXTRA_gpu_bench_DEPENDENCIES = $(FAKE_CUDA)
gpu_probe_SOURCES = contrib/gpu/probe.cc
gpu_probe_LDADD = libsessions.a $(DRIVER_LIB)
EXTRA_gpu_probe_DEPENDENCIES = $(FAKE_CUDA)

MAKE_BUNDLE = '$(abs_srcdir)/contrib/gpu/bundle.sh' '$(abs_builddir)' '$(UCX_BINDIR)/..' \
	'$(CUDA_PREFIX)' '$(STAGED_ZIPC)'
gpu-bundle: gpu-bench gpu-probe cuda-tests.test stage.stamp
	@$(MAKE_BUNDLE)
else
gpu-bundle:
	@echo "The bundle needs the CUDA Toolkit and a UCX with CUDA modules; see docs/gpu-testing.md." >&2; exit 1
endif

EXTRA_DIST += contrib/gpu/bundle.sh contrib/gpu/cases.sh contrib/gpu/compare.awk \
	contrib/gpu/frameworks.py contrib/gpu/gpu_memory.py contrib/gpu/nixl_bench.py \
	contrib/gpu/pair.py contrib/gpu/run.sh contrib/gpu/ucp.py contrib/gpu/workloads.txt
EXTRA_DIST += contrib/abi/layouts.cc contrib/check-abi.sh
EXTRA_DIST += contrib/clients.sh contrib/loopback.sh \
	contrib/examples/dask_shuffle.py contrib/examples/nixl_tensors.py \
	contrib/examples/mpi4py_ring.py contrib/examples/nixl_blocks.py
EXTRA_DIST += contrib/conda contrib/debian
EXTRA_DIST += contrib/common.sh contrib/deb.sh contrib/demo.sh contrib/layers.sh contrib/matrix.sh \
	contrib/test.sh

# The kit for sites. The modulefile finds the command by its own path, as ../../../bin/zipc.
sitesdir = $(manualdir)/sites
dist_sites_DATA = docs/sites/README.md docs/sites/docker.md docs/sites/kubernetes.md \
	docs/sites/slurm.md
modulefilesdir = $(pkgdatadir)/modulefiles
dist_modulefiles_DATA = contrib/site/modulefiles/zipc
mpiparamsdir = $(pkgdatadir)
dist_mpiparams_DATA = contrib/site/openmpi-mca-params.conf
stage.stamp: $(dist_modulefiles_DATA) $(dist_mpiparams_DATA)
EXTRA_DIST += contrib/site/conda/activate.sh contrib/site/conda/deactivate.sh \
	contrib/site/spack_repo/zipc/repo.yaml contrib/site/spack_repo/zipc/packages/zipc/package.py \
	test/site/check.sh test/site/with_slurm.sh
