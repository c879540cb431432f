#pragma once

// How a test steers and observes the fake driver. Tests look these up in libcuda.so.1 with dlsym,
// so that they can also run on a real driver, where they are absent. Calls are named without
// version suffixes, as in "cuIpcOpenMemHandle". Only calls from outside the fake count.

#include <cuda.h>

#include <cstdint>

extern "C" {

// While held, this process's queued work runs only when something synchronises with it.
void fake_cuda_hold(bool held);

// How often this process has made the named call; with null, any call.
std::uint64_t fake_cuda_calls(const char* name);

// How many calls the calling thread has made.
std::uint64_t fake_cuda_thread_calls();

// Makes the nth next call of that name (of any, if null) fail once, on whichever thread; 0 disarms.
// A call that gives something back (close, free, release, destroy, unmap, unregister, unload, pop)
// still does its work, since the caller could not try again. Any other does nothing.
void fake_cuda_fail(const char* name, std::uint64_t nth, CUresult error);

// Whether the failure above is still to come.
bool fake_cuda_failure_is_armed();

// A sticky error: queued work is dropped, stream callbacks get the error, and so do later calls
// that need a context. Calls that give something back still do their work.
void fake_cuda_fault(CUresult error);

// What this process holds and has not given back: imports, generic handles, mappings,
// reservations, pools, allocations, streams, events, modules, host registrations and retains.
std::uint64_t fake_cuda_live_objects();

// Of those, the open IPC handles, mappings of imported memory and imported pool pointers.
std::uint64_t fake_cuda_live_imports();
}
