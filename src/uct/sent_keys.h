#pragma once

#include "window/key.h"

#include <functional>
#include <map>

namespace zipc::uct {

// The revocable keys that one endpoint has sent to its peer. They end when it is cancelled or
// destroyed, as access through a closed queue pair does. Invalidating their registrations is not
// enough: UCP skips that if the application passed its own handle, and still ends the request.
class SentKeys {
public:
    // Returns once nothing more can be written through a key that has been revoked.
    using WaitForWriters = std::function<void()>;

    // UCP packs a rendezvous key inside the callback that fills the message. While a Packing lives,
    // this thread's keys therefore belong to that endpoint.
    class Packing {
    public:
        explicit Packing(SentKeys& keys) noexcept : outer_(std::exchange(being_packed_, &keys)) {}
        Packing(const Packing&) = delete;
        Packing& operator=(const Packing&) = delete;
        ~Packing() { being_packed_ = outer_; }

    private:
        SentKeys* const outer_;
    };

    // Null outside such a callback.
    static SentKeys* being_packed() noexcept { return being_packed_; }

    // For any key, revocable or not.
    void note_packed() noexcept { has_packed_ = true; }
    [[nodiscard]] bool take_news_of_key() noexcept { return std::exchange(has_packed_, false); }

    // Gives the key's connection, which has no id if the table is full.
    WindowName add(WindowTable& table, MemoryKind kind, const WaitForWriters& wait)
    {
        waits_.try_emplace(kind, wait);
        if (!connection_) {
            connection_ = table.list({});
        }
        return connection_ ? connection_->name() : WindowName{};
    }

    void revoke()
    {
        if (connection_) {
            connection_->revoke();
            connection_.reset();
        }
        for (const auto& [kind, wait] : std::exchange(waits_, {})) {
            wait();
        }
    }

private:
    static inline thread_local SentKeys* being_packed_ = nullptr;

    bool has_packed_ = false;
    std::optional<WindowTable::Listing> connection_;
    std::map<MemoryKind, WaitForWriters> waits_;
};

}  // namespace zipc::uct
