#pragma once

#include "base/causes.h"
#include "base/counters.h"
#include "peer/link.h"
#include "peer/process_memory.h"
#include "window/key.h"

namespace zipc {

// The first request on every link.
struct TableRequest {
    static constexpr Topic topic = Topic::window_table;
    struct Reply {
        static constexpr std::size_t file_count = 1;
        Address landmark;
    };
    ProcessId owner;
};

// A process whose windows this one can reach, which may be this one itself.
class Owner {
public:
    static Result<std::shared_ptr<Owner>> greet(ProcessId id, std::unique_ptr<Link> link,
                                                Link::Timeout timeout);

    [[nodiscard]] ProcessId id() const noexcept { return id_; }
    [[nodiscard]] PeerName name() const noexcept { return {id_, link_->pid()}; }
    [[nodiscard]] Link& link() const noexcept { return *link_; }
    [[nodiscard]] const TableView& table() const noexcept { return table_; }
    [[nodiscard]] bool is_alive() const noexcept { return table_.header().lifeline.is_held(); }

    // Its address space, unless the kernel keeps us out.
    [[nodiscard]] const ProcessMemory* memory() const noexcept
    {
        return likely(shut_out_by() == 0) || probe_again() ? &memory_ : nullptr;
    }
    [[nodiscard]] int shut_out_by() const noexcept
    {
        return shut_out_by_.load(std::memory_order_relaxed);
    }
    [[nodiscard]] Error explain(int code, Range range = {}) const
    {
        return memory_.explain(code, range);
    }

    // The kernel path has failed with this errno. Either process may lock itself down at any time.
    void note_fault(int code) const noexcept
    {
        if (code != 0 && code != EFAULT && !is_shortage(code)) {
            shut_out_by_ = code;
        }
    }

    // Whether it has closed an interface since the service thread last asked.
    [[nodiscard]] bool take_news_of_closing() noexcept
    {
        const std::uint64_t closed = table_.header().interfaces_closed;
        return std::exchange(interfaces_closed_, closed) != closed;
    }

    // Whether a mapping of this window is still worth keeping.
    [[nodiscard]] bool still_offers(WindowName window) const noexcept
    {
        return is_alive() && link_->is_open() && table_.lists(window) &&
               !table_.slot(window.slot)->is(Sharing::unmappable);
    }

    // Gives the status of a refused operation, and logs it if its cause is new: its departure once,
    // and each other cause once for each window.
    ucs_status_t report(const Error& error, WindowId window = WindowId::none) const;

    [[nodiscard]] Error departure() const;

private:
    Owner(ProcessId id, std::unique_ptr<Link> link, TableView table, Address landmark)
        : id_(id),
          link_(std::move(link)),
          table_(std::move(table)),
          memory_(link_->pid(), landmark, id),
          shut_out_by_(memory_.probe())
    {
    }

    [[gnu::cold]] bool probe_again() const noexcept;

    const ProcessId id_;
    const std::unique_ptr<Link> link_;
    const TableView table_;
    const ProcessMemory memory_;
    mutable std::atomic<int>
        shut_out_by_;  // An errno. A shortage means that the probe is still due.
    mutable LoggedCauses refusals_;
    std::uint64_t interfaces_closed_ = 0;
};

}  // namespace zipc
