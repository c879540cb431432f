EXTRA_PROGRAMS = bare-copy many-peers
CLEANFILES += $(EXTRA_PROGRAMS)

bare_copy_SOURCES = contrib/bench/bare_copy.cc
bare_copy_LDADD = $(CORE_LIBS)
bare_copy_LDFLAGS = $(UCX_LDFLAGS)

many_peers_SOURCES = contrib/bench/many_peers.cc
many_peers_LDADD = libsessions.a $(UCP_LIBS)
many_peers_LDFLAGS = $(UCX_LDFLAGS)

BENCHMARK = python3 -B '$(abs_srcdir)/contrib/bench/benchmark.py' --launcher '$(STAGED_ZIPC)' \
	--perftest '$(UCX_BINDIR)/ucx_perftest' --programs '$(abs_builddir)'

.PHONY: benchmark
benchmark: $(EXTRA_PROGRAMS) stage.stamp
	@$(BENCHMARK) $(BENCHMARK_FLAGS)

EXTRA_DIST += contrib/common.sh contrib/demo.sh contrib/test.sh \
	contrib/bench/benchmark.py contrib/bench/results.py contrib/bench/runners.py
