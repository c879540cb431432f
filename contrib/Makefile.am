BENCHMARK_TOOLS = bare-copy bare-load many-peers scale ucp-load
EXTRA_PROGRAMS += bare-copy bare-load many-peers scale ucp-load
CLEANFILES += $(BENCHMARK_TOOLS)

bare_copy_SOURCES = contrib/bench/bare_copy.cc
bare_copy_LDADD = $(CORE_LIBS)
bare_copy_LDFLAGS = $(UCX_LDFLAGS)

LOAD_FILES = contrib/bench/load.cc contrib/bench/load.h

bare_load_SOURCES = contrib/bench/bare_load.cc $(LOAD_FILES)
bare_load_LDADD = libsessions.a $(CORE_LIBS)
bare_load_LDFLAGS = $(UCX_LDFLAGS)

ucp_load_SOURCES = contrib/bench/ucp_load.cc $(LOAD_FILES)
ucp_load_LDADD = libsessions.a $(UCP_LIBS)
ucp_load_LDFLAGS = $(UCX_LDFLAGS)

many_peers_SOURCES = contrib/bench/many_peers.cc $(LOAD_FILES)
many_peers_LDADD = libsessions.a $(UCP_LIBS)
many_peers_LDFLAGS = $(UCX_LDFLAGS)

scale_SOURCES = contrib/bench/scale.cc
scale_LDADD = libsessions.a $(UCP_LIBS)
scale_LDFLAGS = $(UCX_LDFLAGS)

BENCHMARK = python3 -B '$(abs_srcdir)/contrib/bench/benchmark.py' --launcher '$(STAGED_ZIPC)' \
	--perftest '$(UCX_BINDIR)/ucx_perftest' --programs '$(abs_builddir)'

mpi-load.openmpi: contrib/bench/mpi_load.cc contrib/bench/load.h $(MPI_HEADERS_USED)
	$(AM_V_GEN)$(OPENMPI_BUILD) -o $@ $(srcdir)/contrib/bench/mpi_load.cc
mpi-load.mpich: contrib/bench/mpi_load.cc contrib/bench/load.h $(MPI_HEADERS_USED)
	$(AM_V_GEN)$(MPICH_BUILD) -o $@ $(srcdir)/contrib/bench/mpi_load.cc
CLEANFILES += mpi-load.openmpi mpi-load.mpich
EXTRA_DIST += contrib/bench/mpi_load.cc

MPI_LOADS =
if HAVE_OPENMPI
MPI_LOADS += mpi-load.openmpi
BENCHMARK += --openmpi '$(OPENMPI_EXEC)'
endif
if HAVE_MPICH
MPI_LOADS += mpi-load.mpich
BENCHMARK += --mpich '$(MPICH_PREFIX)/bin/mpiexec'
endif
if HAVE_GTEST
check_DATA += $(MPI_LOADS)
endif

.PHONY: benchmark gpu-bundle
benchmark: $(BENCHMARK_TOOLS) $(MPI_LOADS) stage.stamp
	@$(BENCHMARK) $(BENCHMARK_FLAGS)

EXTRA_PROGRAMS += zipc-soak
CLEANFILES += zipc-soak
zipc_soak_SOURCES = \
	contrib/soak/board.cc contrib/soak/board.h \
	contrib/soak/crew.cc contrib/soak/crew.h \
	contrib/soak/dice.h \
	contrib/soak/findings.cc contrib/soak/findings.h \
	contrib/soak/layout.h \
	contrib/soak/link.cc contrib/soak/link.h \
	contrib/soak/logs.cc contrib/soak/logs.h \
	contrib/soak/main.cc \
	contrib/soak/options.cc contrib/soak/options.h \
	contrib/soak/plan.cc contrib/soak/plan.h \
	contrib/soak/port.h \
	contrib/soak/rhythm.h \
	contrib/soak/round.cc contrib/soak/round.h \
	contrib/soak/side.cc contrib/soak/side.h \
	contrib/soak/store.cc contrib/soak/store.h \
	contrib/soak/ucp_port.cc \
	contrib/soak/uct_port.cc \
	contrib/soak/window.cc contrib/soak/window.h \
	contrib/soak/worker.cc contrib/soak/worker.h
zipc_soak_LDADD = libsessions.a $(UCP_LIBS)
zipc_soak_LDFLAGS = $(UCX_LDFLAGS)

.PHONY: soak
soak: zipc-soak stage.stamp
	@UCX_NET_DEVICES=lo '$(STAGED_ZIPC)' run ./zipc-soak $(SOAK_FLAGS)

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
	contrib/test.sh \
	contrib/bench/benchmark.py contrib/bench/loads.py contrib/bench/mpi_loads.py \
	contrib/bench/results.py \
	contrib/bench/runners.py contrib/bench/scale.py
