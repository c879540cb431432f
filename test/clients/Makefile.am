# Each MPI compiles the MPI programs with its own wrapper, as it does its users'.
MPI_PROGRAM_FLAGS = -std=c++17 -I$(srcdir)/src -I$(srcdir)/test -DOMPI_SKIP_MPICXX \
	-DMPICH_SKIP_MPICXX $(WARNING_FLAGS) $(CXXFLAGS)
OPENMPI_BUILD = OMPI_CXX='$(CXX)' '$(OPENMPI_CXX)' $(MPI_PROGRAM_FLAGS)
MPICH_BUILD = MPICH_CXX='$(CXX)' '$(MPICH_PREFIX)/bin/mpicxx' $(MPI_PROGRAM_FLAGS) \
	-Wl,-rpath,'$(MPICH_PREFIX)/lib'
MPI_HEADERS_USED = test/clients/mpi/window.h test/support/pattern.h
EXTRA_DIST += test/clients/mpi/scenarios.cc test/clients/mpi/window.h test/clients/shmem/ring.cc
CLEANFILES += mpi-scenarios.openmpi mpi-scenarios.mpich shmem-ring

mpi-scenarios.openmpi: test/clients/mpi/scenarios.cc $(MPI_HEADERS_USED)
	$(AM_V_GEN)$(OPENMPI_BUILD) -o $@ $(srcdir)/test/clients/mpi/scenarios.cc
mpi-scenarios.mpich: test/clients/mpi/scenarios.cc $(MPI_HEADERS_USED)
	$(AM_V_GEN)$(MPICH_BUILD) -o $@ $(srcdir)/test/clients/mpi/scenarios.cc
shmem-ring: test/clients/shmem/ring.cc test/support/pattern.h
	$(AM_V_GEN)$(OPENMPI_BUILD) -o $@ $(srcdir)/test/clients/shmem/ring.cc -loshmem

if HAVE_GTEST
check_PROGRAMS += client-tests
client_tests_SOURCES = \
	test/clients/client_test.h \
	test/clients/mpi_test.cc \
	test/clients/python_test.cc \
	test/clients/shmem_test.cc
client_tests_LDADD = $(TEST_LIBS)
client_tests_LDFLAGS = $(UCX_LDFLAGS)
AM_TESTS_ENVIRONMENT += export OPENMPI_EXEC='$(OPENMPI_EXEC)' MPICH_PREFIX='$(MPICH_PREFIX)' \
	MPI4PY_PYTHON='$(MPI4PY_PYTHON)' NIXL_PYTHON='$(NIXL_PYTHON)' \
	NEWEST_NIXL_PYTHON='$(NEWEST_NIXL_PYTHON)' DASK_PYTHON='$(DASK_PYTHON)';

# They run last: eight spinning ranks would starve the other tests' processes.
CLIENT_LOG = client-tests.log
$(CLIENT_LOG): $(TEST_LOGS:client-tests.log=)

if HAVE_OPENMPI
check_DATA += mpi-scenarios.openmpi shmem-ring
endif
if HAVE_MPICH
check_DATA += mpi-scenarios.mpich
endif
endif
