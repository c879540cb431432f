#include "cuda/import/virtual_import.h"

#include "cuda/driver/free_hook.h"

namespace zipc::cuda {
namespace {

// Pieces side by side in one reservation. They belong to no context, and outlive a reset.
class VirtualImport : public Import {
public:
    ~VirtualImport() override
    {
        CUdeviceptr piece = base;
        for (const std::size_t length : mapped) {
            FreeHook::unmap_unhooked({Address{piece}, length});
            piece += length;
        }
        if (reserved != 0) {
            driver().vmm_unreserve.unchecked(base, reserved);
        }
    }

    std::size_t reserved = 0;
    std::vector<std::size_t> mapped;
};

}  // namespace

Imported import_virtual(Handles& handles, const FetchHandles& fetch, CUdevice device,
                        Closer& closer)
{
    const std::size_t size = handles.reply.range.length;
    ImportPointer<VirtualImport> import(new VirtualImport, {&closer});
    if (const Outcome reserved = driver().vmm_reserve(&import->base, size, 0, 0, 0); !reserved) {
        return reserved.error();
    }
    import->reserved = size;
    for (std::size_t offset = 0, index = 0; offset < size; ++index) {
        if (index == handles.reply.piece_count) {
            handles.files.clear();
            auto more = fetch(import->mapped.size());
            if (!more || more->reply.kind != AllocationKind::virtual_memory) {
                return more ? malformed_handles() : more.error();
            }
            handles = std::move(*more);
            index = 0;
        }
        const std::size_t length = handles.reply.pieces[index].length;
        if (length == 0 || length > size - offset) {
            return malformed_handles();
        }
        CUmemGenericAllocationHandle piece{};
        Outcome outcome = with_handle(handles, index, [&](std::byte* handle, auto type) {
            return driver().vmm_import(&piece, handle, type);
        });
        if (outcome) {
            outcome = driver().vmm_map(import->base + offset, length, 0, piece, 0);
            driver().vmm_release.unchecked(piece);  // The mapping keeps the memory alive.
        }
        if (!outcome) {
            return outcome.error();
        }
        import->mapped.push_back(length);
        offset += length;
    }
    const CUmemAccessDesc access = access_for(device);
    const Outcome granted = driver().vmm_set_access(import->base, size, &access, 1);
    return granted ? Imported(std::move(import)) : Imported(granted.error());
}

}  // namespace zipc::cuda
