BENCHMARK_TOOLS = bare-copy bare-load distance-probe.so full-node many-peers scale ucp-load
EXTRA_PROGRAMS += bare-copy bare-load distance-probe.so full-node many-peers scale ucp-load
CLEANFILES += $(BENCHMARK_TOOLS)

bare_copy_SOURCES = test/bench/bare_copy.cc
bare_copy_LDADD = $(CORE_LIBS)
bare_copy_LDFLAGS = $(UCX_LDFLAGS)

LOAD_FILES = test/bench/load.cc test/bench/load.h

bare_load_SOURCES = test/bench/bare_load.cc $(LOAD_FILES)
bare_load_LDADD = libsessions.a $(CORE_LIBS)
bare_load_LDFLAGS = $(UCX_LDFLAGS)

distance_probe_so_SOURCES = test/bench/distance_probe.cc
distance_probe_so_CXXFLAGS = $(AM_CXXFLAGS) -fPIC
distance_probe_so_LINK = $(CXX) -shared $(LDFLAGS) -o $@

ucp_load_SOURCES = test/bench/sampler.h test/bench/ucp_load.cc $(LOAD_FILES)
ucp_load_LDADD = libsessions.a $(UCP_LIBS)
ucp_load_LDFLAGS = $(UCX_LDFLAGS)

many_peers_SOURCES = test/bench/many_peers.cc $(LOAD_FILES)
many_peers_LDADD = libsessions.a $(UCP_LIBS)
many_peers_LDFLAGS = $(UCX_LDFLAGS)

full_node_SOURCES = test/bench/full_node.cc
full_node_LDADD = libsessions.a $(UCP_LIBS)
full_node_LDFLAGS = $(UCX_LDFLAGS)

scale_SOURCES = test/bench/scale.cc
scale_LDADD = libsessions.a $(UCP_LIBS)
scale_LDFLAGS = $(UCX_LDFLAGS)

BENCHMARK = python3 -B '$(abs_srcdir)/test/bench/benchmark.py' --launcher '$(STAGED_ZIPC)' \
	--perftest '$(UCX_BINDIR)/ucx_perftest' --programs '$(abs_builddir)' \
	--nixl-python '$(NEWEST_NIXL_PYTHON)' --programs-python '$(PROGRAMS_PYTHON)'

SAMPLER_FILES = test/bench/load.h test/bench/sampler.h src/tools/common/core_distance.h
mpi-load.openmpi: test/bench/mpi_load.cc $(SAMPLER_FILES) $(MPI_HEADERS_USED)
	$(AM_V_GEN)$(OPENMPI_BUILD) -o $@ $(srcdir)/test/bench/mpi_load.cc
mpi-load.mpich: test/bench/mpi_load.cc $(SAMPLER_FILES) $(MPI_HEADERS_USED)
	$(AM_V_GEN)$(MPICH_BUILD) -o $@ $(srcdir)/test/bench/mpi_load.cc
mpi-messages.openmpi: test/bench/mpi_messages.cc $(SAMPLER_FILES) $(MPI_HEADERS_USED)
	$(AM_V_GEN)$(OPENMPI_BUILD) -o $@ $(srcdir)/test/bench/mpi_messages.cc
mpi-messages.mpich: test/bench/mpi_messages.cc $(SAMPLER_FILES) $(MPI_HEADERS_USED)
	$(AM_V_GEN)$(MPICH_BUILD) -o $@ $(srcdir)/test/bench/mpi_messages.cc
shmem-load.openmpi: test/bench/shmem_load.cc $(SAMPLER_FILES) test/support/pattern.h
	$(AM_V_GEN)$(OPENMPI_BUILD) -o $@ $(srcdir)/test/bench/shmem_load.cc -loshmem
CLEANFILES += mpi-load.openmpi mpi-load.mpich mpi-messages.openmpi mpi-messages.mpich \
	shmem-load.openmpi
EXTRA_DIST += test/bench/mpi_load.cc test/bench/mpi_messages.cc test/bench/shmem_load.cc

MPI_LOADS =
if HAVE_OPENMPI
MPI_LOADS += mpi-load.openmpi mpi-messages.openmpi shmem-load.openmpi
BENCHMARK += --openmpi '$(OPENMPI_EXEC)'
endif
if HAVE_MPICH
MPI_LOADS += mpi-load.mpich mpi-messages.mpich
BENCHMARK += --mpich '$(MPICH_PREFIX)/bin/mpiexec'
endif
if HAVE_GTEST
check_DATA += $(MPI_LOADS)
endif

.PHONY: benchmark
benchmark: $(BENCHMARK_TOOLS) $(MPI_LOADS) stage.stamp
	@$(BENCHMARK) $(BENCHMARK_FLAGS)

EXTRA_DIST += test/bench/benchmark.py test/bench/comparison.py test/bench/distance.py \
	test/bench/full_node.py test/bench/loads.py test/bench/messages.py test/bench/mpi_loads.py \
	test/bench/program_compute.py test/bench/program_fft.py test/bench/program_lammps.py \
	test/bench/program_nixl.py test/bench/programs.py test/bench/results.py test/bench/runners.py \
	test/bench/scale.py
