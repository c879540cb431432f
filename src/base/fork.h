#pragma once

#include <atomic>
#include <memory>

namespace zipc {

// A forked child has its parent's objects but not its threads, and shares its rings and tables.
// So the child closes zipc's descriptors at once, never touches those objects, and starts afresh.

// Call before creating anything that a child must not inherit.
void watch_forks() noexcept;
void close_in_children(int descriptor) noexcept;

// For a descriptor that UCX has been given. A child inherits UCX's table of those, which refuses a
// number that it lists already. So the child keeps the number, on a file that does nothing.
void reserve_in_children(int descriptor) noexcept;

void forget_descriptor(int descriptor) noexcept;

// Remembers which process made an object.
class ForkStamp {
public:
    ForkStamp() noexcept { watch_forks(); }
    [[nodiscard]] bool inherited() const noexcept { return made_at_ != forks_; }

private:
    friend void watch_forks() noexcept;
    static inline unsigned forks_ = 0;  // Written only in a new child, which has one thread.
    unsigned made_at_ = forks_;
};

// The process's one T. A forked child gets a new one. It is never destroyed, because threads and
// other libraries' exit handlers may outlive static destructors.
template <typename T>
T& per_process()
{
    struct Holder {
        ForkStamp stamp;
        Holder* parents = nullptr;  // Keeps the inherited one reachable, for leak checkers.
        T value;
    };
    static std::atomic<Holder*> current{nullptr};
    Holder* holder = current.load(std::memory_order_acquire);
    if (holder == nullptr || holder->stamp.inherited()) {
        auto fresh = std::make_unique<Holder>();
        fresh->parents = holder;
        if (current.compare_exchange_strong(holder, fresh.get())) {
            holder = fresh.release();
        }
    }
    return holder->value;
}

}  // namespace zipc
