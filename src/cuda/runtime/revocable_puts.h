#pragma once

#include "window/remote_window.h"

#include <list>
#include <set>

// A copy that the driver has cannot be recalled. So an owner that revokes a key asks its peers,
// until none has a put with a revoked key under way. Transfers that are not cancelled pay nothing
// for it.

namespace zipc::cuda {

// Sent once, before the first put with one of that owner's revocable keys.
struct WriterRequest {
    static constexpr Opcode opcode = Opcode::gpu_writer;
    struct Reply {
        static constexpr std::size_t file_count = 0;
    };
};

struct RevokedPutsRequest {
    static constexpr Opcode opcode = Opcode::gpu_revoked_puts;
    struct Reply {
        static constexpr std::size_t file_count = 0;
        std::uint64_t under_way;
    };
    ProcessId owner;
};

class RevocablePuts {
public:
    // Says whether a put's copies may still write. The service thread calls it.
    using IsRunning = std::function<bool()>;

    // One put, from before its key's last check until this is destroyed.
    class Put {
    public:
        Put(RevocablePuts& puts, RemoteWindow window);
        Put(const Put&) = delete;
        Put& operator=(const Put&) = delete;
        ~Put();

        // Until then it counts as running.
        void note_submitted(IsRunning is_running);

    private:
        friend RevocablePuts;

        RevocablePuts& puts_;
        const RemoteWindow window_;
        IsRunning is_running_;
        std::list<const Put*>::iterator position_;
    };

    explicit RevocablePuts(LocalProcess& process);

    // The initiator's side. It fails if the key has been revoked.
    Result<std::unique_ptr<Put>> begin(const RemoteWindow& window);

    // The owner's side, after it has revoked keys.
    Outcome wait_for_writers();

private:
    Outcome introduce_to(const std::shared_ptr<Peer>& owner);
    Outcome wait_for(ProcessId writer);
    [[nodiscard]] std::size_t count_revoked(ProcessId owner);

    LocalProcess& process_;

    std::mutex mutex_;  // Guards the three below, and each Put's is_running_.
    std::list<const Put*> puts_;
    std::set<std::weak_ptr<Peer>, std::owner_less<>> introduced_to_;
    std::set<ProcessId> writers_;

    Subscription writer_service_;
    Subscription question_service_;
};

}  // namespace zipc::cuda
