EXTRA_PROGRAMS += zipc-soak
CLEANFILES += zipc-soak
zipc_soak_SOURCES = \
	test/soak/shared_state.cc test/soak/shared_state.h \
	test/soak/worker_pool.cc test/soak/worker_pool.h \
	test/soak/random.h \
	test/soak/findings.cc test/soak/findings.h \
	test/soak/layout.h \
	test/soak/connection.cc test/soak/connection.h \
	test/soak/logs.cc test/soak/logs.h \
	test/soak/main.cc \
	test/soak/options.cc test/soak/options.h \
	test/soak/plan.cc test/soak/plan.h \
	test/soak/transport.h \
	test/soak/schedule.h \
	test/soak/round.cc test/soak/round.h \
	test/soak/api_worker.cc test/soak/api_worker.h \
	test/soak/backing_memory.cc test/soak/backing_memory.h \
	test/soak/ucp_transport.cc \
	test/soak/uct_transport.cc \
	test/soak/window.cc test/soak/window.h \
	test/soak/worker.cc test/soak/worker.h
zipc_soak_LDADD = libsessions.a $(UCP_LIBS)
zipc_soak_LDFLAGS = $(UCX_LDFLAGS)

.PHONY: soak
soak: zipc-soak stage.stamp
	@UCX_NET_DEVICES=lo '$(STAGED_ZIPC)' run ./zipc-soak $(SOAK_FLAGS)
