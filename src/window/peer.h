#pragma once

#include "base/causes.h"
#include "base/counters.h"
#include "peer/process_memory.h"
#include "peer/rpc_client.h"
#include "window/key.h"

namespace zipc {

// Asks a process for its window table, where that cannot be opened through /proc.
struct TableRequest {
    static constexpr Opcode opcode = Opcode::window_table;
    struct Reply {
        static constexpr std::size_t file_count = 1;
    };
    ProcessId owner;
};

// A process whose windows this one can reach, which may be this one itself. It holds no descriptor.
class Peer {
public:
    Peer(ProcessId id, pid_t pid, TableView table, ProcessId self, const SocketName& server)
        : id_(id),
          table_(std::move(table)),
          rpc_(self, server, pid, table_.header().service_ticks),
          memory_(pid, table_.header().identity_page, id),
          interfaces_closed_(table_.header().interfaces_closed),
          revocations_(table_.header().revocations)
    {
    }

    [[nodiscard]] ProcessId id() const noexcept { return id_; }
    [[nodiscard]] PeerName name() const noexcept { return {id_, rpc_.pid()}; }
    [[nodiscard]] RpcClient& rpc() const noexcept { return rpc_; }
    [[nodiscard]] const TableView& table() const noexcept { return table_; }
    [[nodiscard]] bool is_alive() const noexcept { return table_.header().liveness.is_held(); }

    // Its address space, unless the kernel keeps us out.
    [[nodiscard]] const ProcessMemory* memory() const noexcept
    {
        return likely(shut_out_by() == 0) || probe() ? &memory_ : nullptr;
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

    // Whether it has closed an interface, or revoked a window that peers may have mapped, since the
    // service thread last asked.
    [[nodiscard]] bool take_news_of_closing() noexcept
    {
        const std::uint64_t closed = table_.header().interfaces_closed;
        return std::exchange(interfaces_closed_, closed) != closed;
    }
    [[nodiscard]] bool take_news_of_revocation() noexcept
    {
        const std::uint64_t revocations = table_.header().revocations;
        return std::exchange(revocations_, revocations) != revocations;
    }

    // Whether a mapping of this window is still worth keeping.
    [[nodiscard]] bool still_offers(WindowName window) const noexcept
    {
        return is_alive() && table_.lists(window) &&
               !table_.slot(window.slot)->is(Sharing::unmappable);
    }

    // Gives the status of a refused operation, and logs it if its cause is new: its departure once,
    // and each other cause once for each window.
    ucs_status_t report(const Error& error, WindowId window = WindowId::none) const;

    [[nodiscard]] Error departure() const;

private:
    [[gnu::cold]] bool probe() const noexcept;

    const ProcessId id_;
    const TableView table_;
    mutable RpcClient rpc_;
    const ProcessMemory memory_;

    // An errno. A shortage means that the probe is still due.
    mutable std::atomic<int> shut_out_by_{EAGAIN};
    mutable LoggedCauses refusals_;
    std::uint64_t interfaces_closed_;
    std::uint64_t revocations_;
};

}  // namespace zipc
