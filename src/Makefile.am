# Everything but the entry point, so that unit tests can link with it too.
noinst_LTLIBRARIES = libzipc_core.la
libzipc_core_la_SOURCES = \
	src/base/alarm.h \
	src/base/bytes.h \
	src/base/causes.cc \
	src/base/causes.h \
	src/base/clock.h \
	src/base/counters.cc \
	src/base/counters.h \
	src/base/descriptor.h \
	src/base/fallbacks.cc \
	src/base/fallbacks.h \
	src/base/fork.cc \
	src/base/fork.h \
	src/base/ids.h \
	src/base/library.cc \
	src/base/library.h \
	src/base/limits.cc \
	src/base/limits.h \
	src/base/log.cc \
	src/base/log.h \
	src/base/mapping.cc \
	src/base/mapping.h \
	src/base/memory_map.cc \
	src/base/memory_map.h \
	src/base/own_memory.cc \
	src/base/own_memory.h \
	src/base/report.cc \
	src/base/report.h \
	src/base/result.cc \
	src/base/result.h \
	src/base/shared_instance.h \
	src/base/thread.cc \
	src/base/thread.h \
	src/copy/batch.h \
	src/copy/batch_rule.h \
	src/copy/copier.h \
	src/copy/cores.cc \
	src/copy/cores.h \
	src/copy/helpers.cc \
	src/copy/helpers.h \
	src/copy/loops.cc \
	src/copy/loops.h \
	src/copy/parts.h \
	src/copy/pieces.h \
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
	src/peer/status.cc \
	src/peer/status.h \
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
	src/rcache/imports.h \
	src/uct/abi.h \
	src/uct/backlog.h \
	src/uct/common_config.cc \
	src/uct/common_config.h \
	src/uct/components.cc \
	src/uct/components.h \
	src/uct/departures.h \
	src/uct/domain_thunks.h \
	src/uct/endpoint_thunks.h \
	src/uct/exit.cc \
	src/uct/exit.h \
	src/uct/iface_thunks.h \
	src/uct/io_vector.h \
	src/uct/objects.cc \
	src/uct/objects.h \
	src/uct/pending_queue.h \
	src/uct/release.cc \
	src/uct/release.h \
	src/uct/releases.h \
	src/uct/sent_keys.h \
	src/uct/shared_runtime.h \
	src/uct/transport.h \
	src/uct/vfs.cc \
	src/uct/vfs.h \
	src/uct/waiting_list.h \
	src/host/atomics.h \
	src/host/carrier.cc \
	src/host/carrier.h \
	src/host/client.cc \
	src/host/client.h \
	src/host/config.cc \
	src/host/config.h \
	src/host/copy_group.cc \
	src/host/copy_group.h \
	src/host/desk.cc \
	src/host/desk.h \
	src/host/domain.h \
	src/host/endpoint.cc \
	src/host/endpoint.h \
	src/host/endpoint_messages.cc \
	src/host/endpoint_transfers.cc \
	src/host/errands.cc \
	src/host/errands.h \
	src/host/exports.cc \
	src/host/exports.h \
	src/host/iface.cc \
	src/host/iface.h \
	src/host/inbox.cc \
	src/host/inbox.h \
	src/host/ledger.h \
	src/host/line.cc \
	src/host/line.h \
	src/host/line_layout.h \
	src/host/mover.cc \
	src/host/mover.h \
	src/host/outbox.cc \
	src/host/outbox.h \
	src/host/own_windows.h \
	src/host/pace.h \
	src/host/page_tables.cc \
	src/host/page_tables.h \
	src/host/peer_mapping.cc \
	src/host/peer_mapping.h \
	src/host/pinner.cc \
	src/host/pinner.h \
	src/host/post_office.h \
	src/host/remote_key.cc \
	src/host/remote_key.h \
	src/host/request_queue.cc \
	src/host/request_queue.h \
	src/host/ring.h \
	src/host/runtime.h \
	src/host/shared_region.cc \
	src/host/shared_region.h \
	src/host/team.cc \
	src/host/team.h \
	src/host/transfers.cc \
	src/host/transfers.h \
	src/host/user_mappings.cc \
	src/host/user_mappings.h \
	src/host/volunteer.cc \
	src/host/volunteer.h
CORE_LIBS = libzipc_core.la -luct -lucs -lucm -ldl

EXTRA_DIST += src/cuda/gather.cu src/cuda/embed.sh
if HAVE_CUDA
libzipc_core_la_SOURCES += \
	src/cuda/allocation.cc \
	src/cuda/allocation.h \
	src/cuda/bandwidth.cc \
	src/cuda/bandwidth.h \
	src/cuda/closer.cc \
	src/cuda/closer.h \
	src/cuda/config.cc \
	src/cuda/config.h \
	src/cuda/context.cc \
	src/cuda/context.h \
	src/cuda/cuda_ipc.cc \
	src/cuda/cuda_ipc.h \
	src/cuda/domain.cc \
	src/cuda/domain.h \
	src/cuda/driver.cc \
	src/cuda/driver.h \
	src/cuda/endpoint.cc \
	src/cuda/endpoint.h \
	src/cuda/exit_guard.cc \
	src/cuda/exit_guard.h \
	src/cuda/export_server.cc \
	src/cuda/export_server.h \
	src/cuda/exports.cc \
	src/cuda/exports.h \
	src/cuda/free_hook.cc \
	src/cuda/free_hook.h \
	src/cuda/gather.h \
	src/cuda/gather_image.h \
	src/cuda/handles.h \
	src/cuda/iface.cc \
	src/cuda/iface.h \
	src/cuda/import.h \
	src/cuda/legacy_import.cc \
	src/cuda/legacy_import.h \
	src/cuda/loans.cc \
	src/cuda/loans.h \
	src/cuda/opener.cc \
	src/cuda/opener.h \
	src/cuda/peer_mapping.h \
	src/cuda/pointer.cc \
	src/cuda/pointer.h \
	src/cuda/pool_import.cc \
	src/cuda/pool_import.h \
	src/cuda/reaper.cc \
	src/cuda/reaper.h \
	src/cuda/refusals.cc \
	src/cuda/refusals.h \
	src/cuda/remote_key.cc \
	src/cuda/remote_key.h \
	src/cuda/revocable_puts.cc \
	src/cuda/revocable_puts.h \
	src/cuda/runtime.cc \
	src/cuda/runtime.h \
	src/cuda/staging.cc \
	src/cuda/staging.h \
	src/cuda/stream.cc \
	src/cuda/stream.h \
	src/cuda/submit.cc \
	src/cuda/submit.h \
	src/cuda/time_limits.h \
	src/cuda/toolkit.h \
	src/cuda/transfer_queue.cc \
	src/cuda/transfer_queue.h \
	src/cuda/virtual_import.cc \
	src/cuda/virtual_import.h \
	src/cuda/window.cc \
	src/cuda/window.h
nodist_libzipc_core_la_SOURCES = gather_image.cc
CLEANFILES += gather.fatbin gather_image.cc

# Machine code for each family of GPUs, and PTX for those to come. Without nvcc, it is empty.
FATBIN_OF = fatbin() { if test -n '$(NVCC)'; then \
	'$(NVCC)' -std=c++17 -fatbin -arch=all-major -Wno-deprecated-gpu-targets -o $@ "$$@"; else : >$@; fi; }; fatbin
EMBED = sh $(srcdir)/src/cuda/embed.sh
gather.fatbin: src/cuda/gather.cu src/cuda/gather.h
	$(AM_V_GEN)$(FATBIN_OF) -I$(srcdir)/src $(srcdir)/src/cuda/gather.cu
gather_image.cc: gather.fatbin src/cuda/embed.sh
	$(AM_V_GEN)$(EMBED) cuda/gather_image.h zipc::cuda::gather_image <gather.fatbin >$@.tmp && mv $@.tmp $@
endif

# UCX cannot unregister a component, so the module must never be unloaded. Each release has a
# directory, so that several can share a prefix.
moduledir = $(libdir)/zipc/ucx-$(UCX_RELEASE)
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
else
# Where UCX_PLUGIN_PATH points, and where a UCX in the same prefix looks by itself. A wheel's UCX
# asks for the long name, and the module then says how to adopt it.
install-data-hook:
	$(MKDIR_P) '$(DESTDIR)$(libdir)/ucx'
	ln -sf ../zipc/ucx-$(UCX_RELEASE)/libuct_zipc.so.0 \
		../zipc/ucx-$(UCX_RELEASE)/libuct_zipc.so.0.0.0 '$(DESTDIR)$(libdir)/ucx'
uninstall-hook:
	rm -f '$(DESTDIR)$(libdir)/ucx/libuct_zipc.so.0' '$(DESTDIR)$(libdir)/ucx/libuct_zipc.so.0.0.0'
endif

dist_pkgdata_DATA = src/tools/ucx.conf
dist_man_MANS = docs/zipc.1

# The command serves every release, so it takes from the core only what needs no UCX.
bin_PROGRAMS = zipc
zipc_SOURCES = \
	src/tools/adopt.cc \
	src/tools/adopt.h \
	src/tools/bench.cc \
	src/tools/bench.h \
	src/tools/child.cc \
	src/tools/child.h \
	src/tools/commands.cc \
	src/tools/commands.h \
	src/tools/diagnosis.h \
	src/tools/doctor.cc \
	src/tools/doctor.h \
	src/tools/doctor_gpus.cc \
	src/tools/doctor_paths.cc \
	src/tools/doctor_surroundings.cc \
	src/tools/environment.cc \
	src/tools/environment.h \
	src/tools/files.h \
	src/tools/found_ucx.cc \
	src/tools/found_ucx.h \
	src/tools/gpu.cc \
	src/tools/gpu.h \
	src/tools/installation.cc \
	src/tools/installation.h \
	src/tools/json.cc \
	src/tools/json.h \
	src/tools/library.h \
	src/tools/mpi.cc \
	src/tools/mpi.h \
	src/tools/plot.cc \
	src/tools/readings.h \
	src/tools/stat.cc \
	src/tools/stat.h \
	src/tools/trial.cc \
	src/tools/trial.h \
	src/tools/trial_sides.cc \
	src/tools/ucp_peer.cc \
	src/tools/ucp_peer.h \
	src/tools/units.h \
	src/tools/watched_job.cc \
	src/tools/watched_job.h \
	src/tools/zipc.cc
zipc_LDADD = libzipc_core.la -ldl
zipc_CPPFLAGS = $(AM_CPPFLAGS) \
	-DZIPC_BIN_TO_LIB="\"$$(realpath -sm --relative-to='$(bindir)' '$(libdir)')\""
