# Drives UCT and UCP in real processes. The benchmark uses it too, so it needs no GoogleTest.
check_LIBRARIES = libsessions.a
libsessions_a_SOURCES = \
	test/support/completion.h \
	test/support/observe.cc test/support/observe.h \
	test/support/pattern.h \
	test/support/restrictions.cc test/support/restrictions.h \
	test/support/ranks.cc test/support/ranks.h \
	test/support/status.cc \
	test/support/ucp_session.cc test/support/ucp_session.h \
	test/support/uct_session.cc test/support/uct_session.h \
	test/support/uct_v2.h
UCP_LIBS = -l:libucp.so -l:libuct.so -l:libucs.so

if HAVE_CUDA
libsessions_a_SOURCES += \
	test/support/gpu.cc test/support/gpu.h \
	test/support/gpu_transfers.cc test/support/gpu_transfers.h \
	test/support/kernels.cc test/support/kernels.h
include test/fake_cuda/Makefile.am
# Linked by its soname, so that the same program runs on a real driver.
DRIVER_LIB = -Ltest/fake_cuda -l:libcuda.so.1
endif

if HAVE_GTEST
check_LIBRARIES += libfixture.a
libfixture_a_SOURCES = \
	test/support/fixture.cc test/support/fixture.h \
	test/support/logs.cc test/support/logs.h \
	test/support/namespaces.cc test/support/namespaces.h \
	test/support/party.cc test/support/party.h \
	test/support/shared.h \
	test/support/shell.cc test/support/shell.h \
	test/support/shell_test.h \
	test/support/stand_in.h \
	test/support/user_memory.cc test/support/user_memory.h
TEST_LIBS = libfixture.a libsessions.a $(CORE_LIBS) $(UCP_LIBS) -lgtest

# The -rpath makes libtool build a shared object, though it is never installed.
check_LTLIBRARIES = libstand_in.la
libstand_in_la_SOURCES = \
	test/stand_in/component.cc \
	test/stand_in/iface.cc \
	test/stand_in/transport.h
libstand_in_la_LIBADD = $(CORE_LIBS)
libstand_in_la_LDFLAGS = -module -avoid-version -rpath $(abs_builddir) $(UCX_LDFLAGS)

check_PROGRAMS = unit-tests transport-tests fault-tests differential-tests heap-tests tool-tests
unit_tests_SOURCES = \
	test/unit/base_test.cc \
	test/unit/batch_test.cc \
	test/unit/copy_test.cc \
	test/unit/distance_test.cc \
	test/unit/heap_pages_test.cc \
	test/unit/messages_test.cc \
	test/unit/page_tables_test.cc \
	test/unit/peer_test.cc \
	test/unit/rcache_test.cc \
	test/unit/requests_test.cc \
	test/unit/send_queue_test.cc \
	test/unit/window_test.cc
unit_tests_LDADD = $(TEST_LIBS)
unit_tests_LDFLAGS = $(UCX_LDFLAGS)

transport_tests_SOURCES = \
	test/transport/abi_test.cc \
	test/transport/adjacent_test.cc \
	test/transport/allocation_test.cc \
	test/transport/atomics_test.cc \
	test/transport/bad_input_test.cc \
	test/transport/batching_test.cc \
	test/transport/cache_test.cc \
	test/transport/claims_test.cc \
	test/transport/distance_test.cc \
	test/transport/field_faults_test.cc \
	test/transport/full_node_test.cc \
	test/transport/message_test.cc \
	test/transport/model_test.cc \
	test/transport/order_test.cc \
	test/transport/other_transports_test.cc \
	test/transport/process_test.cc \
	test/transport/remapping_test.cc \
	test/transport/rma_test.cc \
	test/transport/served_test.cc \
	test/transport/ucp_test.cc \
	test/transport/user_mapping_test.cc
transport_tests_LDADD = $(TEST_LIBS)
transport_tests_LDFLAGS = $(UCX_LDFLAGS)

differential_tests_SOURCES = \
	test/differential/shared_state.h \
	test/differential/differential_test.cc \
	test/differential/generator.cc \
	test/differential/messages.cc \
	test/differential/one_sided.cc \
	test/differential/process.cc \
	test/differential/process.h \
	test/differential/program.h \
	test/differential/region.h \
	test/differential/run.cc \
	test/differential/run.h \
	test/differential/text.cc
differential_tests_LDADD = $(TEST_LIBS)
differential_tests_LDFLAGS = $(UCX_LDFLAGS)

heap_tests_SOURCES = \
	test/heap/fork_test.cc \
	test/heap/heap_test.h \
	test/heap/launch_test.cc \
	test/heap/limits_test.cc \
	test/heap/malloc_test.cc \
	test/heap/peers_test.cc
heap_tests_LDADD = $(TEST_LIBS)
heap_tests_LDFLAGS = $(UCX_LDFLAGS)
HEAP_LOG = heap-tests.log
$(HEAP_LOG): LOG_FLAGS = --shared-heap
EXTRA_DIST += test/heap/packages.sh test/wheel/check.sh

tool_tests_SOURCES = \
	test/tools/adopt_test.cc \
	test/tools/bench_test.cc \
	test/tools/bundle_test.cc \
	test/tools/doctor_test.cc \
	test/tools/installed_test.cc \
	test/tools/launcher_test.cc \
	test/tools/perftest_test.cc \
	test/tools/released_interface_test.cc \
	test/tools/stat_test.cc \
	test/tools/summary_test.cc
tool_tests_LDADD = $(TEST_LIBS)
tool_tests_LDFLAGS = $(UCX_LDFLAGS)

fault_tests_SOURCES = \
	test/faults/container_test.cc \
	test/faults/death_test.cc \
	test/faults/guest_test.cc \
	test/faults/interposer.cc \
	test/faults/interposer.h \
	test/faults/invalidation_test.cc \
	test/faults/leftover_test.cc \
	test/faults/limit_test.cc \
	test/faults/noise_test.cc \
	test/faults/older_system_test.cc \
	test/faults/peer.cc \
	test/faults/peer.h \
	test/faults/shortage_test.cc \
	test/faults/stranger_test.cc \
	test/faults/system_call_test.cc \
	test/faults/ucp_limits_test.cc
fault_tests_LDADD = $(TEST_LIBS)
fault_tests_LDFLAGS = $(UCX_LDFLAGS)

EXTRA_DIST += test/cuda/device_put.cu

# The GPU tests compare with stock UCX's CUDA modules, which Debian's package lacks.
if TEST_CUDA
check_PROGRAMS += cuda-tests.test
cuda_tests_test_SOURCES = \
	test/cuda/application_test.cc \
	test/cuda/cache_test.cc \
	test/cuda/caching_allocator.cc \
	test/cuda/caching_allocator.h \
	test/cuda/claims_test.cc \
	test/cuda/contexts_test.cc \
	test/cuda/contract_test.cc \
	test/cuda/cost_test.cc \
	test/cuda/death_test.cc \
	test/cuda/device_api_test.cc \
	test/cuda/device_put_image.h \
	test/cuda/driver_calls.h \
	test/cuda/driver_spy.cc \
	test/cuda/driver_spy.h \
	test/cuda/fake_driver_test.cc \
	test/cuda/faults_test.cc \
	test/cuda/gpu_test.h \
	test/cuda/memory_test.cc \
	test/cuda/operations_test.cc \
	test/cuda/other_mappings_test.cc \
	test/cuda/pytorch_model_test.cc \
	test/cuda/registration_test.cc \
	test/cuda/spinning_test.cc \
	test/cuda/stock_programs_test.cc \
	test/cuda/watchdog_test.cc
nodist_cuda_tests_test_SOURCES = device_put_image.cc
CLEANFILES += device_put.fatbin device_put_image.cc
# At its usual level, the optimiser of nvcc 12.9 fails on UCX's device code.
device_put.fatbin: test/cuda/device_put.cu
	$(AM_V_GEN)if test '$(UCX_RELEASE)' != 1.22; then : >$@; else \
		$(FATBIN_OF) -Xcicc -O1 $(UCX_CPPFLAGS) $(srcdir)/test/cuda/device_put.cu; fi
device_put_image.cc: device_put.fatbin src/cuda/driver/embed.sh
	$(AM_V_GEN)$(EMBED) cuda/device_put_image.h zipc::test::device_put_image <device_put.fatbin >$@.tmp && \
		mv $@.tmp $@
cuda_tests_test_LDADD = $(TEST_LIBS) $(DRIVER_LIB)
cuda_tests_test_LDFLAGS = $(UCX_LDFLAGS)
EXTRA_cuda_tests_test_DEPENDENCIES = $(FAKE_CUDA)
TEST_LOG_COMPILER = test/fake_cuda/run $(LOG_COMPILER)
endif

# The tests load the module as any program does, through the launcher. LOG_FLAGS holds its options.
TESTS = $(check_PROGRAMS)
check_DATA = stage.stamp $(EXTRA_PROGRAMS) $(FAKE_CUDA)
LOG_COMPILER = "$$ZIPC" run --quiet
AM_TESTS_ENVIRONMENT = export UCX_TLS=zipc,self UCX_NET_DEVICES=lo ZIPC='$(STAGED_ZIPC)' \
	STAGE='$(abs_builddir)/stage' BUILD='$(abs_builddir)' SOURCE='$(abs_srcdir)' \
	MODULE='$(abs_builddir)/stage$(moduledir)/libuct_zipc.so.0' \
	STAND_IN_MODULE='$(abs_builddir)/.libs/libstand_in.so' \
	TOOLS_OF_UCX='$(UCX_BINDIR)' BENCHMARK="$(BENCHMARK)" MAKE_BUNDLE="$(MAKE_BUNDLE)" \
	CUDA_PREFIX='$(CUDA_PREFIX)' LD_PRELOAD="$$SANITIZER_RUNTIME";
else
check-local:
	@echo "The tests need GoogleTest: install libgtest-dev and run configure again." >&2; exit 1
endif
