#pragma once

#include "cuda/driver/closer.h"
#include "cuda/ipc/handles.h"
#include "peer/event_loop.h"
#include "peer/rpc_client.h"

namespace zipc::cuda {

// The driver's objects behind one mapping. The destructor closes them.
class Import : public Closer::Task {
public:
    CUdeviceptr base = 0;
    Subscription release_notice;  // Of pool memory; it is sent last.

    // When to ask the owner whether the memory still exists, if it cannot tell by itself.
    std::atomic<Clock::time_point> next_validation{Clock::time_point::max()};
};

// Even a half-made import is closed by a Closer.
template <typename Kind = Import>
using ImportPointer = std::unique_ptr<Kind, Closer::Later>;
using Imported = Result<ImportPointer<>>;

// An owner's answer, with the descriptors that came with it.
using Handles = Answer<HandleRequest::Reply>;

// Calls import(handle, type) with a piece's handle, as the driver takes it.
template <typename ImportCall>
Outcome with_handle(Handles& handles, std::size_t index, const ImportCall& import)
{
    if (handles.files.empty()) {
        return import(handles.reply.pieces[index].fabric.bytes.data(), CU_MEM_HANDLE_TYPE_FABRIC);
    }
    // A descriptor is passed as the value of the pointer.
    return import(reinterpret_cast<std::byte*>(std::intptr_t{handles.files[index].get()}),
                  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
}

inline CUmemAccessDesc access_for(CUdevice device) noexcept
{
    CUmemAccessDesc access{};
    access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    access.location.id = device;
    access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return access;
}

inline Error malformed_handles()
{
    return failure(UCS_ERR_INVALID_PARAM, "a peer sent malformed GPU memory handles");
}

}  // namespace zipc::cuda
