# Everything but the entry point, so that unit tests can link with it too.
noinst_LTLIBRARIES = libzipc_core.la
libzipc_core_la_SOURCES = \
	src/base/alarm.h \
	src/base/bytes.h \
	src/base/counters.cc \
	src/base/counters.h \
	src/base/descriptor.h \
	src/base/fork.cc \
	src/base/fork.h \
	src/base/ids.h \
	src/base/log.cc \
	src/base/log.h \
	src/base/mapping.cc \
	src/base/mapping.h \
	src/base/report.cc \
	src/base/report.h \
	src/base/result.cc \
	src/base/result.h \
	src/base/shared_instance.h \
	src/base/thread.cc \
	src/base/thread.h \
	src/copy/copier.h \
	src/copy/cores.cc \
	src/copy/cores.h \
	src/copy/helpers.cc \
	src/copy/helpers.h \
	src/copy/loops.cc \
	src/copy/loops.h \
	src/copy/parts.h \
	src/copy/small_copy.h \
	src/copy/split_job.h \
	src/peer/address.h \
	src/peer/event_loop.cc \
	src/peer/event_loop.h \
	src/peer/lifeline.h \
	src/peer/link.cc \
	src/peer/link.h \
	src/peer/message.cc \
	src/peer/message.h \
	src/peer/process_memory.cc \
	src/peer/process_memory.h \
	src/peer/server.cc \
	src/peer/server.h \
	src/peer/socket.cc \
	src/peer/socket.h \
	src/window/key.cc \
	src/window/key.h \
	src/window/node.cc \
	src/window/node.h \
	src/window/owner.cc \
	src/window/owner.h \
	src/window/remote_window.cc \
	src/window/remote_window.h \
	src/window/table.cc \
	src/window/table.h \
	src/rcache/barrier.cc \
	src/rcache/barrier.h \
	src/rcache/cache.h \
	src/uct/abi.h \
	src/uct/domain_thunks.h \
	src/uct/endpoint_thunks.h \
	src/uct/iface_thunks.h \
	src/uct/io_vector.h \
	src/uct/objects.cc \
	src/uct/objects.h \
	src/uct/pending_queue.h \
	src/uct/release.cc \
	src/uct/release.h \
	src/uct/transport.h \
	src/uct/waiting_list.h \
	src/host/config.cc \
	src/host/config.h \
	src/host/domain.cc \
	src/host/domain.h \
	src/host/endpoint.cc \
	src/host/endpoint.h \
	src/host/exports.cc \
	src/host/exports.h \
	src/host/iface.cc \
	src/host/iface.h \
	src/host/imports.cc \
	src/host/imports.h \
	src/host/inbox.cc \
	src/host/inbox.h \
	src/host/mover.cc \
	src/host/mover.h \
	src/host/outbox.cc \
	src/host/outbox.h \
	src/host/peer_mapping.cc \
	src/host/peer_mapping.h \
	src/host/post_office.h \
	src/host/remote_key.cc \
	src/host/remote_key.h \
	src/host/ring.h \
	src/host/runtime.h
CORE_LIBS = libzipc_core.la -luct -lucs -ldl

# UCX cannot unregister a component, so the module must never be unloaded.
moduledir = $(libdir)/ucx
module_LTLIBRARIES = libuct_zipc.la
libuct_zipc_la_SOURCES = src/plugin/plugin.cc
libuct_zipc_la_LIBADD = $(CORE_LIBS)
libuct_zipc_la_LDFLAGS = -version-info 0:0:0 $(UCX_LDFLAGS) -Wl,-z,nodelete \
	-Wl,--version-script=$(srcdir)/src/plugin/exports.map
EXTRA_libuct_zipc_la_DEPENDENCIES = src/plugin/exports.map
EXTRA_DIST += src/plugin/exports.map

# The shim enters every process of a job, so it takes no C++ runtime along.
if NEEDS_PRELOAD
shimdir = $(libdir)/zipc
shim_PROGRAMS = libzipc_preload.so
libzipc_preload_so_SOURCES = src/tools/preload.cc
libzipc_preload_so_CXXFLAGS = $(AM_CXXFLAGS) -fPIC -fno-exceptions
libzipc_preload_so_LINK = $(CXX) -shared -Wl,--as-needed $(LDFLAGS) -o $@
libzipc_preload_so_LDADD = -ldl
endif

bin_PROGRAMS = zipc
zipc_SOURCES = src/tools/environment.cc src/tools/environment.h src/tools/zipc.cc
zipc_CPPFLAGS = $(AM_CPPFLAGS) \
	-DZIPC_BIN_TO_LIB="\"$$(realpath -sm --relative-to='$(bindir)' '$(libdir)')\""
