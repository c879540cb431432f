ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -I$(srcdir)/src -I$(srcdir)/test -include $(builddir)/config.h \
	$(UCX_CPPFLAGS) $(CUDA_CPPFLAGS)
AM_CXXFLAGS = $(WARNING_FLAGS) -pthread -fvisibility=hidden -fvisibility-inlines-hidden
dist_doc_DATA = README.md
manualdir = $(docdir)/docs
dist_manual_DATA = docs/architecture.md docs/bench.svg docs/capabilities.md docs/containers.md \
	docs/gpu.md docs/gpu-testing.md docs/guarantees.md docs/install.md docs/performance.md docs/platforms.md \
	docs/selecting.md docs/settings.md docs/shared-heap.md docs/testing.md docs/troubleshooting.md docs/ucx-releases.md
clientsdir = $(manualdir)/clients
dist_clients_DATA = docs/clients/dask.md docs/clients/mpi4py.md docs/clients/mpich.md \
	docs/clients/nixl.md docs/clients/openmpi.md
EXTRA_DIST =
EXTRA_PROGRAMS =
CLEANFILES = stage.stamp benchmark.json

include src/Makefile.am
include test/Makefile.am
include test/clients/Makefile.am
include test/models/Makefile.am
include test/fuzz/Makefile.am
include test/bench/Makefile.am
include test/soak/Makefile.am
include contrib/Makefile.am

# Tests and benchmarks run on an installation inside the build tree, as users would.
STAGED_ZIPC = $(abs_builddir)/stage$(bindir)/zipc
stage.stamp: $(module_LTLIBRARIES) $(shim_PROGRAMS) $(bin_PROGRAMS)
	$(AM_V_GEN)$(MAKE) -s install DESTDIR='$(abs_builddir)/stage' >$@.log 2>&1 || \
		{ cat $@.log; exit 1; }
	@mv $@.log $@

# The copies that 'zipc adopt' made are of the module that is being replaced or removed.
install-data-local: forget-adopted
uninstall-local: forget-adopted
.PHONY: forget-adopted
forget-adopted:
	rm -rf '$(DESTDIR)$(libdir)/zipc/adopted'

clean-local:
	rm -rf stage zipc-gpu zipc-gpu.tar.gz
