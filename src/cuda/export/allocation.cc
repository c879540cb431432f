#include "cuda/export/allocation.h"

#include <fcntl.h>

#include <algorithm>

namespace zipc::cuda {
namespace {

Error unshareable(const char* kind_and_remedy)
{
    return {UCS_ERR_UNSUPPORTED, kind_and_remedy};
}

}  // namespace

Result<Allocation> Allocation::under(Range window, Contexts& contexts)
{
    const auto facts = inspect(window.base);
    if (!facts) {
        return facts.error();
    }
    const RelaxedCapture relaxed;
    Allocation allocation;
    if (const Outcome classified = allocation.classify(*facts); !classified) {
        return classified.error();
    }

    // Legacy handles must be made in the memory's own context; other memory has none.
    std::optional<Contexts::Entered> entered;
    if (allocation.kind_ == AllocationKind::legacy && facts->context != nullptr) {
        auto scope = Scope::push(facts->context);
        if (!scope) {
            return scope.error();
        }
        entered.emplace(Contexts::Entered{nullptr, std::move(*scope)});
    } else if (auto primary = contexts.enter(facts->device)) {
        entered.emplace(std::move(*primary));
    } else {
        return primary.error();
    }

    Outcome outcome = allocation.find_pieces(window, *facts);
    if (outcome && allocation.kind_ == AllocationKind::legacy) {
        CUipcMemHandle handle{};
        outcome = driver().ipc_get(&handle, device_pointer(allocation.range().base));
        allocation.pointer_ = OpaqueHandle::of(handle);
    } else if (outcome && allocation.kind_ == AllocationKind::pool) {
        outcome = allocation.export_pool_pointer();
    }
    if (!outcome) {
        return outcome.error();
    }
    return allocation;
}

Outcome Allocation::classify(const PointerFacts& facts)
{
    using Kind = PointerFacts::Kind;
    if (facts.kind == Kind::managed) {
        return unshareable("managed memory; allocate it with cudaMalloc instead");
    }
    if (facts.kind == Kind::unknown || facts.kind == Kind::pinned_host) {
        return unshareable("memory that is not on a GPU; register it with the zipc domain instead");
    }
    device_ = facts.device;
    is_on_host_ = facts.is_on_host;
    if (facts.kind == Kind::legacy) {
        context_ = facts.context;
        return Done{};
    }
    pool_ = facts.pool;
    kind_ = pool_ != nullptr ? AllocationKind::pool : AllocationKind::virtual_memory;
    // A descriptor comes first, since a fabric handle needs an IMEX channel too.
    for (const auto type : {CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CU_MEM_HANDLE_TYPE_FABRIC}) {
        if ((facts.handle_types & type) != 0) {
            handle_type_ = type;
            return Done{};
        }
    }
    return unshareable(kind_ == AllocationKind::pool
                           ? "memory from the default pool, or another that cannot be exported; "
                             "use cudaMalloc, or create the pool with a handle type"
                           : "virtual memory with no handle type; set requestedHandleTypes to a "
                             "POSIX file descriptor in cuMemCreate");
}

Outcome Allocation::find_pieces(Range window, const PointerFacts& facts)
{
    // UCP rounds what it registers, which may reach just past the end of an allocation.
    constexpr std::size_t rounding = 64;
    for (PointerFacts next = facts;;) {
        const Address at = pieces_.empty() ? window.base : range().end();
        CUdeviceptr base = 0;
        std::size_t length = 0;
        if (Outcome found = driver().address_range(&base, &length, device_pointer(at)); !found) {
            return found;
        }
        pieces_.push_back({{Address{base}, length}, next.buffer});
        if (range().end() >= window.end()) {
            return Done{};
        }
        const auto following = inspect(range().end());
        if (!following) {
            return following.error();
        }
        next = *following;
        const bool continues =
            is_virtual() && next.is_virtual() && (next.handle_types & handle_type_) != 0;
        if (!continues && window.end() - range().end() < rounding) {
            return Done{};
        }
        if (!continues) {
            return unshareable(
                "a range with a gap, or over several allocations; "
                "register each allocation by itself");
        }
    }
}

MemoryClass Allocation::memory_class() const noexcept
{
    constexpr unsigned host = 0xff;
    const unsigned place = is_on_host_ ? host : static_cast<unsigned>(device_);
    return static_cast<MemoryClass>(place << 8U | static_cast<unsigned>(handle_type_) << 2U |
                                    static_cast<unsigned>(kind_));
}

bool Allocation::is_exactly_under(Range window) const noexcept
{
    return range().contains(window) && window.overlaps(pieces_.front().range) &&
           window.overlaps(pieces_.back().range);
}

Result<bool> Allocation::is_in_place(Range part) const
{
    auto piece = std::partition_point(pieces_.begin(), pieces_.end(), [&](const Piece& each) {
        return each.range.end() <= part.base;
    });
    for (; piece != pieces_.end() && piece->range.base < part.end(); ++piece) {
        const auto buffer = buffer_at(piece->range.base);
        if (!buffer) {
            return buffer.error();
        }
        if (*buffer != piece->buffer) {
            return false;
        }
    }
    return true;
}

template <typename Export>
Outcome Allocation::share(const Export& export_to, std::size_t length, HandleRequest::Reply& reply,
                          std::vector<Descriptor>& files) const
{
    HandleRequest::Reply::Piece& piece = reply.pieces[reply.piece_count++];
    piece.length = length;
    if (handle_type_ == CU_MEM_HANDLE_TYPE_FABRIC) {
        return export_to(&piece.fabric);
    }
    int number = -1;
    Outcome exported = export_to(&number);
    if (exported) {
        ::fcntl(number, F_SETFD, FD_CLOEXEC);
        files.push_back(Descriptor(number));
        ++reply.file_count;
    }
    return exported;
}

Outcome Allocation::share_pool(HandleRequest::Reply& reply, std::vector<Descriptor>& files) const
{
    return share([this](auto* to) { return driver().pool_export(to, pool_, handle_type_, 0); },
                 range().length, reply, files);
}

// Allocations can be shared only once their pool has been.
Outcome Allocation::export_pool_pointer()
{
    HandleRequest::Reply unused{};
    std::vector<Descriptor> files;
    Outcome outcome = share_pool(unused, files);
    if (outcome) {
        CUmemPoolPtrExportData data{};
        outcome = driver().pool_export_pointer(&data, device_pointer(range().base));
        pointer_ = OpaqueHandle::of(data);
    }
    return outcome;
}

Outcome Allocation::describe(std::size_t first_piece, Contexts& contexts,
                             HandleRequest::Reply& reply, std::vector<Descriptor>& files) const
{
    reply.range = range();
    reply.kind = kind_;
    reply.pointer = pointer_;
    if (kind_ == AllocationKind::legacy) {
        return Done{};
    }
    const auto entered = contexts.enter(device_);
    if (!entered) {
        return entered.error();
    }
    if (kind_ == AllocationKind::pool) {
        return share_pool(reply, files);
    }
    for (std::size_t index = first_piece;
         index < pieces_.size() && reply.piece_count < reply.pieces.size(); ++index) {
        const Range piece = pieces_[index].range;
        CUmemGenericAllocationHandle handle{};
        Outcome outcome =
            driver().vmm_retain(&handle, reinterpret_cast<std::byte*>(raw(piece.base)));
        if (outcome) {
            outcome =
                share([&](auto* to) { return driver().vmm_export(to, handle, handle_type_, 0); },
                      piece.length, reply, files);
            driver().vmm_release.unchecked(handle);
        }
        if (!outcome) {
            return outcome;
        }
    }
    return Done{};
}

}  // namespace zipc::cuda
