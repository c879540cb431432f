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
	contrib/examples/mpi4py_ring.py contrib/examples/nixl_blocks.py
EXTRA_DIST += contrib/conda contrib/debian
EXTRA_DIST += contrib/common.sh contrib/deb.sh contrib/demo.sh contrib/layers.sh contrib/matrix.sh \
	contrib/test.sh
