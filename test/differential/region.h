#pragma once

#include "differential/program.h"
#include "support/ucp_session.h"

#include <sys/mman.h>

#include <cstdlib>
#include <list>

namespace zipc::test::differential {

// Whole pages of any kind of memory.
class Region {
public:
    Region(const UcpSession& session, MemoryKind kind, std::size_t size)
    {
        if (const auto* source = std::get_if<MemorySource>(&kind)) {
            bytes_ = mappings_.emplace_back(*source, size).bytes();
        } else if (kind == MemoryKind(Allocator::malloc)) {
            heap_.reset(static_cast<std::byte*>(std::aligned_alloc(page, size)));
            bytes_ = {heap_.get(), size};
        } else {
            Bytes wanted{nullptr, size};
            if (kind == MemoryKind(Allocator::ucx_at_fixed_address)) {
                wanted.data = static_cast<std::byte*>(
                    ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
            }
            bytes_ = allocation_.emplace(session, wanted, true).bytes();
        }
    }

    [[nodiscard]] Bytes bytes() const { return bytes_; }

    // Null unless UCX allocated the memory, and all of it is still there.
    [[nodiscard]] const UcpWindow* allocation() const
    {
        return allocation_ && mappings_.empty() ? &*allocation_ : nullptr;
    }

    // The heap is malloc's to map, so there the pages are only discarded.
    void remap(const Remapping& step)
    {
        std::byte* start = bytes_.data + step.start.offset;
        if (step.way == Remapping::Way::discard || heap_ != nullptr) {
            ::madvise(start, step.length, MADV_DONTNEED);
            return;
        }
        UserMemory& fresh = mappings_.emplace_back(
            step.source, step.length, step.way == Remapping::Way::mmap ? start : nullptr);
        step.way == Remapping::Way::mmap ? fresh.abandon() : fresh.move_onto(start);
    }

private:
    struct Free {
        void operator()(std::byte* block) const { std::free(block); }
    };

    std::list<UserMemory> mappings_;
    std::unique_ptr<std::byte, Free> heap_;
    std::optional<UcpWindow> allocation_;
    Bytes bytes_;
};

}  // namespace zipc::test::differential
