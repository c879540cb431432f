#pragma once

#include "peer/link.h"
#include "peer/process_memory.h"
#include "window/key.h"

namespace zipc {

// The first request on every link.
struct TableRequest {
    static constexpr Topic topic = Topic::window_table;
    struct Reply {
        static constexpr std::size_t file_count = 1;
        Address id_address;  // Of TableHeader::owner, for probing the kernel path.
    };
    ProcessId owner;
};

// A process whose windows this one can reach, which may be this one itself.
class Owner {
public:
    static Result<std::shared_ptr<Owner>> greet(ProcessId id, std::unique_ptr<Link> link,
                                                Link::Timeout timeout);

    [[nodiscard]] ProcessId id() const noexcept { return id_; }
    [[nodiscard]] Link& link() const noexcept { return *link_; }
    [[nodiscard]] const TableView& table() const noexcept { return table_; }
    [[nodiscard]] bool is_alive() const noexcept { return table_.header().lifeline.is_held(); }

    // Its address space, or why the kernel keeps us out.
    [[nodiscard]] const Result<ProcessMemory>& memory() const noexcept { return memory_; }

    // Whether a mapping of this window is still worth keeping.
    [[nodiscard]] bool still_offers(WindowName window) const noexcept
    {
        return is_alive() && link_->is_open() && table_.lists(window) &&
               !table_.slot(window.slot)->is(Sharing::unmappable);
    }

    // True for the first caller only, so that each slow route is explained once per peer.
    [[nodiscard]] bool take_turn_to_warn(MemoryKind about) noexcept
    {
        const unsigned bit = 1U << raw(about);
        return (warned_.fetch_or(bit) & bit) == 0;
    }

    [[nodiscard]] Error departure() const;

private:
    Owner(ProcessId id, std::unique_ptr<Link> link, TableView table, Result<ProcessMemory> memory)
        : id_(id), link_(std::move(link)), table_(std::move(table)), memory_(std::move(memory))
    {
    }

    const ProcessId id_;
    const std::unique_ptr<Link> link_;
    const TableView table_;
    const Result<ProcessMemory> memory_;
    std::atomic<unsigned> warned_{0};
};

}  // namespace zipc
