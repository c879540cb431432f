# Everything but the entry point, so that unit tests can link with it too.
noinst_LTLIBRARIES = libzipc_core.la
libzipc_core_la_SOURCES = \
	src/base/alarm.h \
	src/base/bytes.h \
	src/base/causes.cc \
	src/base/causes.h \
	src/base/check.h \
	src/base/clock.h \
	src/base/counters.cc \
	src/base/counters.h \
	src/base/descriptor.h \
	src/base/fallbacks.cc \
	src/base/fallbacks.h \
	src/base/fork.cc \
	src/base/fork.h \
	src/base/ids.h \
	src/base/job.h \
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
	src/base/shared_heap.cc \
	src/base/shared_heap.h \
	src/base/shared_instance.h \
	src/base/sizes.h \
	src/base/summary_record.cc \
	src/base/summary_record.h \
	src/base/thread.cc \
	src/base/thread.h \
	src/copy/batch.h \
	src/copy/batch_rule.h \
	src/copy/copier.h \
	src/copy/copy_offer.h \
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
	src/host/am/am_receiver.h \
	src/host/am/am_sender.cc \
	src/host/am/am_sender.h \
	src/host/am/ring_budget.cc \
	src/host/am/ring_budget.h \
	src/host/common/atomics.h \
	src/host/common/config.cc \
	src/host/common/config.h \
	src/host/common/tuning.h \
	src/host/domain.h \
	src/host/endpoint.cc \
	src/host/endpoint.h \
	src/host/endpoint_am.cc \
	src/host/endpoint_rma.cc \
	src/host/iface.cc \
	src/host/iface.h \
	src/host/mem/chunk_copier.cc \
	src/host/mem/chunk_copier.h \
	src/host/mem/exports.cc \
	src/host/mem/exports.h \
	src/host/mem/heap_events.h \
	src/host/mem/importer.cc \
	src/host/mem/importer.h \
	src/host/mem/mapping_lookup.cc \
	src/host/mem/mapping_lookup.h \
	src/host/mem/own_windows.h \
	src/host/mem/page_tables.cc \
	src/host/mem/page_tables.h \
	src/host/mem/peer_mapping.cc \
	src/host/mem/peer_mapping.h \
	src/host/mem/remote_key.cc \
	src/host/mem/remote_key.h \
	src/host/mem/runtime.h \
	src/host/mem/shared_region.cc \
	src/host/mem/shared_region.h \
	src/host/mem/user_mappings.cc \
	src/host/mem/user_mappings.h \
	src/host/rma/batch_policy.h \
	src/host/rma/mapped_rma.h \
	src/host/rma/path.h \
	src/host/rma/pipeline_policy.h \
	src/host/rma/request_sender.cc \
	src/host/rma/request_sender.h \
	src/host/rma/rma_issue.cc \
	src/host/rma/rma_post.cc \
	src/host/rma/rma_sender.h \
	src/host/rma/shared_copy.cc \
	src/host/rma/shared_copy.h \
	src/host/rma/work_request.h \
	src/host/rma/worker_state.h \
	src/host/shm/connection.cc \
	src/host/shm/connection.h \
	src/host/shm/connection_layout.cc \
	src/host/shm/connection_layout.h \
	src/host/shm/distance_meter.cc \
	src/host/shm/distance_meter.h \
	src/host/shm/message_ring.h \
	src/host/shm/request_ring.h \
	src/host/shm/shared_copy_job.h \
	src/host/shm/worker_segment.h \
	src/host/target/connection_service.cc \
	src/host/target/connection_service.h \
	src/host/target/copy_assist.cc \
	src/host/target/copy_assist.h \
	src/host/target/heartbeat.cc \
	src/host/target/heartbeat.h \
	src/host/target/inbound_connection.h \
	src/host/target/listener.cc \
	src/host/target/listener.h \
	src/host/target/poller.cc \
	src/host/target/poller.h \
	src/host/target/request_executor.cc \
	src/host/target/request_executor.h \
	src/host/worker_event.h \
	src/peer/address.h \
	src/peer/event_loop.cc \
	src/peer/event_loop.h \
	src/peer/liveness_lock.h \
	src/peer/message.cc \
	src/peer/message.h \
	src/peer/peer_file.cc \
	src/peer/peer_file.h \
	src/peer/process_memory.cc \
	src/peer/process_memory.h \
	src/peer/rpc_client.cc \
	src/peer/rpc_client.h \
	src/peer/rpc_server.cc \
	src/peer/rpc_server.h \
	src/peer/socket.cc \
	src/peer/socket.h \
	src/peer/status.cc \
	src/peer/status.h \
	src/peer/wakeup.cc \
	src/peer/wakeup.h \
	src/rcache/barrier.cc \
	src/rcache/barrier.h \
	src/rcache/cache.h \
	src/rcache/imports.h \
	src/uct/abi.h \
	src/uct/common_config.cc \
	src/uct/common_config.h \
	src/uct/components.cc \
	src/uct/components.h \
	src/uct/domain_thunks.h \
	src/uct/endpoint_thunks.h \
	src/uct/exit.cc \
	src/uct/exit.h \
	src/uct/iface_thunks.h \
	src/uct/io_vector.h \
	src/uct/objects.cc \
	src/uct/objects.h \
	src/uct/peer_failure_detector.h \
	src/uct/pending_list.h \
	src/uct/pending_queue.h \
	src/uct/progress_list.h \
	src/uct/release.cc \
	src/uct/release.h \
	src/uct/releases.h \
	src/uct/send_queue.h \
	src/uct/sent_keys.h \
	src/uct/shared_runtime.h \
	src/uct/transport.h \
	src/uct/vfs.cc \
	src/uct/vfs.h \
	src/window/key.cc \
	src/window/key.h \
	src/window/local_process.cc \
	src/window/local_process.h \
	src/window/peer.cc \
	src/window/peer.h \
	src/window/range_index.h \
	src/window/remote_window.cc \
	src/window/remote_window.h \
	src/window/table.cc \
	src/window/table.h
# By their files' names, or libtool would follow the stale .la files of a Python wheel's UCX.
CORE_LIBS = libzipc_core.la -l:libuct.so -l:libucs.so -l:libucm.so -ldl

EXTRA_DIST += src/cuda/driver/gather.cu src/cuda/driver/embed.sh
if HAVE_CUDA
libzipc_core_la_SOURCES += \
	src/cuda/domain.cc \
	src/cuda/domain.h \
	src/cuda/driver/bandwidth.cc \
	src/cuda/driver/bandwidth.h \
	src/cuda/driver/closer.cc \
	src/cuda/driver/closer.h \
	src/cuda/driver/context.cc \
	src/cuda/driver/context.h \
	src/cuda/driver/driver.cc \
	src/cuda/driver/driver.h \
	src/cuda/driver/exit_guard.cc \
	src/cuda/driver/exit_guard.h \
	src/cuda/driver/free_hook.cc \
	src/cuda/driver/free_hook.h \
	src/cuda/driver/gather.h \
	src/cuda/driver/gather_image.h \
	src/cuda/driver/pointer.cc \
	src/cuda/driver/pointer.h \
	src/cuda/driver/reaper.cc \
	src/cuda/driver/reaper.h \
	src/cuda/driver/submit.cc \
	src/cuda/driver/submit.h \
	src/cuda/driver/time_limits.h \
	src/cuda/driver/toolkit.h \
	src/cuda/endpoint.cc \
	src/cuda/endpoint.h \
	src/cuda/export/allocation.cc \
	src/cuda/export/allocation.h \
	src/cuda/export/export_server.cc \
	src/cuda/export/export_server.h \
	src/cuda/export/exports.cc \
	src/cuda/export/exports.h \
	src/cuda/export/window.cc \
	src/cuda/export/window.h \
	src/cuda/iface.cc \
	src/cuda/iface.h \
	src/cuda/import/import.h \
	src/cuda/import/legacy_import.cc \
	src/cuda/import/legacy_import.h \
	src/cuda/import/opener.cc \
	src/cuda/import/opener.h \
	src/cuda/import/peer_mapping.h \
	src/cuda/import/pool_import.cc \
	src/cuda/import/pool_import.h \
	src/cuda/import/refusals.cc \
	src/cuda/import/refusals.h \
	src/cuda/import/virtual_import.cc \
	src/cuda/import/virtual_import.h \
	src/cuda/ipc/cuda_ipc.cc \
	src/cuda/ipc/cuda_ipc.h \
	src/cuda/ipc/handles.h \
	src/cuda/ipc/pool_importers.cc \
	src/cuda/ipc/pool_importers.h \
	src/cuda/ipc/staging.cc \
	src/cuda/ipc/staging.h \
	src/cuda/rma/stream.cc \
	src/cuda/rma/stream.h \
	src/cuda/rma/transfer_queue.cc \
	src/cuda/rma/transfer_queue.h \
	src/cuda/runtime/config.cc \
	src/cuda/runtime/config.h \
	src/cuda/runtime/remote_key.cc \
	src/cuda/runtime/remote_key.h \
	src/cuda/runtime/revocable_puts.cc \
	src/cuda/runtime/revocable_puts.h \
	src/cuda/runtime/runtime.cc \
	src/cuda/runtime/runtime.h
nodist_libzipc_core_la_SOURCES = gather_image.cc
CLEANFILES += gather.fatbin gather_image.cc

# Machine code for each family of GPUs, and PTX for those to come. Without nvcc, it is empty.
FATBIN_OF = fatbin() { if test -n '$(NVCC)'; then \
	'$(NVCC)' -std=c++17 -fatbin -arch=all-major -Wno-deprecated-gpu-targets -o $@ "$$@"; else : >$@; fi; }; fatbin
EMBED = sh $(srcdir)/src/cuda/driver/embed.sh
gather.fatbin: src/cuda/driver/gather.cu src/cuda/driver/gather.h
	$(AM_V_GEN)$(FATBIN_OF) -I$(srcdir)/src $(srcdir)/src/cuda/driver/gather.cu
gather_image.cc: gather.fatbin src/cuda/driver/embed.sh
	$(AM_V_GEN)$(EMBED) cuda/driver/gather_image.h zipc::cuda::gather_image <gather.fatbin >$@.tmp && mv $@.tmp $@
endif

# UCX cannot unregister a component, so the module must never be unloaded. Each release has a
# directory, so that several can share a prefix.
moduledir = $(libdir)/zipc/ucx-$(UCX_RELEASE)
module_LTLIBRARIES = libuct_zipc.la
libuct_zipc_la_SOURCES = src/plugin/plugin.cc
libuct_zipc_la_LIBADD = $(CORE_LIBS)
libuct_zipc_la_LDFLAGS = -version-info 0:0:0 $(UCX_LDFLAGS) -Wl,-z,nodelete,--build-id \
	-Wl,--version-script=$(srcdir)/src/plugin/exports.map
EXTRA_libuct_zipc_la_DEPENDENCIES = src/plugin/exports.map
EXTRA_DIST += src/plugin/exports.map

# These libraries enter every process of a job, so they take no C++ runtime along: the system's would
# displace a newer one that the program brings.
shimdir = $(libdir)/zipc
shim_PROGRAMS = libzipc_heap.so
libzipc_heap_so_SOURCES = \
	src/heap/bitmap.h \
	src/heap/free_pages.h \
	src/heap/heap.cc \
	src/heap/heap.h \
	src/heap/heap_mappings.cc \
	src/heap/heap_release.cc \
	src/heap/interpose_fork.cc \
	src/heap/interpose_malloc.cc \
	src/heap/interpose_mman.cc \
	src/heap/kernel.h \
	src/heap/next.h \
	src/heap/prefault.cc \
	src/heap/prefault.h \
	src/heap/retention.h \
	src/heap/segment.cc \
	src/heap/segment.h \
	src/heap/segment_file.cc \
	src/heap/segment_file.h \
	src/heap/settings.cc \
	src/heap/settings.h \
	src/heap/snapshot.cc \
	src/heap/snapshot.h
libzipc_heap_so_CXXFLAGS = $(AM_CXXFLAGS) -fPIC -fno-exceptions
libzipc_heap_so_LINK = $(CXX) -shared -static-libgcc -Wl,--as-needed,-z,now $(LDFLAGS) \
	-Wl,--version-script=$(srcdir)/src/heap/versions.map -o $@
libzipc_heap_so_LDADD = -ldl -lpthread
EXTRA_libzipc_heap_so_DEPENDENCIES = src/heap/versions.map
EXTRA_DIST += src/heap/versions.map

shim_PROGRAMS += libzipc_preload.so
libzipc_preload_so_SOURCES = \
	src/loader/found_library.h \
	src/loader/job_end.cc \
	src/loader/module_loader.cc \
	src/loader/module_loader.h \
	src/loader/plugin_entry.cc \
	src/loader/preload.cc \
	src/loader/relink.cc \
	src/loader/relink.h
libzipc_preload_so_CXXFLAGS = $(AM_CXXFLAGS) -fPIC -fno-exceptions
libzipc_preload_so_LINK = $(CXX) -shared -static-libgcc -Wl,--as-needed,-z,nodelete $(LDFLAGS) -o $@
libzipc_preload_so_LDADD = -ldl
dist_shim_DATA = src/tools/doctor/client_trial.py

if !NEEDS_PRELOAD
# Where UCX_PLUGIN_PATH points, and where a UCX in the same prefix looks by itself. A wheel's UCX
# asks for one of the other two names, and gets the loader.
PLUGIN = '$(DESTDIR)$(libdir)/ucx'/libuct_zipc
install-data-hook:
	$(MKDIR_P) '$(DESTDIR)$(libdir)/ucx'
	ln -sf ../zipc/ucx-$(UCX_RELEASE)/libuct_zipc.so.0 $(PLUGIN).so.0
	ln -sf ../zipc/libzipc_preload.so $(PLUGIN).so
	ln -sf ../zipc/libzipc_preload.so $(PLUGIN).so.0.0.0
uninstall-hook:
	rm -f $(PLUGIN).so $(PLUGIN).so.0 $(PLUGIN).so.0.0.0
endif

dist_pkgdata_DATA = src/tools/launch/ucx.conf
dist_man_MANS = docs/zipc.1

# The command serves every release, so it takes from the core only what needs no UCX.
bin_PROGRAMS = zipc
zipc_SOURCES = \
	src/loader/relink.cc \
	src/tools/bench/bench.cc \
	src/tools/bench/bench.h \
	src/tools/bench/plot.cc \
	src/tools/commands.cc \
	src/tools/commands.h \
	src/tools/common/child.cc \
	src/tools/common/child.h \
	src/tools/common/clients.cc \
	src/tools/common/clients.h \
	src/tools/common/core_distance.h \
	src/tools/common/environment.cc \
	src/tools/common/environment.h \
	src/tools/common/files.h \
	src/tools/common/found_ucx.cc \
	src/tools/common/found_ucx.h \
	src/tools/common/installation.cc \
	src/tools/common/installation.h \
	src/tools/common/library.h \
	src/tools/common/readings.cc \
	src/tools/common/readings.h \
	src/tools/common/units.h \
	src/tools/doctor/diagnosis.h \
	src/tools/doctor/doctor.cc \
	src/tools/doctor/doctor.h \
	src/tools/doctor/doctor_clients.cc \
	src/tools/doctor/doctor_gpus.cc \
	src/tools/doctor/doctor_paths.cc \
	src/tools/doctor/doctor_surroundings.cc \
	src/tools/json.cc \
	src/tools/json.h \
	src/tools/launch/adopt.cc \
	src/tools/launch/adopt.h \
	src/tools/launch/mpi.cc \
	src/tools/launch/mpi.h \
	src/tools/launch/shared_heap.cc \
	src/tools/launch/shared_heap.h \
	src/tools/launch/supervisor.cc \
	src/tools/launch/supervisor.h \
	src/tools/stat/stat.cc \
	src/tools/stat/stat.h \
	src/tools/stat/summary.cc \
	src/tools/stat/summary.h \
	src/tools/stat/watched_job.cc \
	src/tools/stat/watched_job.h \
	src/tools/trial/gpu.cc \
	src/tools/trial/gpu.h \
	src/tools/trial/mpi_trial.cc \
	src/tools/trial/mpi_trial.h \
	src/tools/trial/trial.cc \
	src/tools/trial/trial.h \
	src/tools/trial/trial_sides.cc \
	src/tools/trial/ucp_peer.cc \
	src/tools/trial/ucp_peer.h \
	src/tools/zipc.cc
zipc_LDADD = libzipc_core.la -ldl
zipc_CPPFLAGS = $(AM_CPPFLAGS) \
	-DZIPC_BIN_TO_LIB="\"$$(realpath -sm --relative-to='$(bindir)' '$(libdir)')\""

# The wheel's own Python, and what builds the wheel.
EXTRA_DIST += pyproject.toml contrib/wheel.sh contrib/wheel/hatch_build.py \
	src/python/zipc/__init__.py src/python/zipc/__main__.py src/python/zipc/py.typed
