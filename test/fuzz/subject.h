#pragma once

#include "peer/address.h"
#include "support/observe.h"
#include "support/pattern.h"
#include "support/uct_session.h"
#include "window/key.h"

namespace zipc::fuzz {

// Aborts unless the promise holds, which has libFuzzer save the input.
void require(bool holds, const char* promise);

// Range::contains is under test, so the oracles have their own.
bool lies_in(Range inner, Range outer);

// The live zipc that the input is aimed at: one interface, and a window on each path with guard
// bytes around it. Its sockets are in a directory of its own, so no input names another process.
class Subject {
public:
    static constexpr std::size_t guard_size = 4 * KiB;
    static constexpr std::size_t window_size = 72 * KiB;

    Subject();

    [[nodiscard]] test::UctSession& session() { return session_; }
    [[nodiscard]] uct_ep_h loopback() const { return loopback_; }
    [[nodiscard]] IfaceAddress address() const;
    [[nodiscard]] SocketName socket_of(ProcessId process) const;

    // The first is of an allocation, and the last of a window that has ended.
    [[nodiscard]] const std::vector<Key>& keys() const { return keys_; }
    [[nodiscard]] bool offers(WindowName window, Range range) const;

    // A transfer may leave the live window that it names, if another one covers it.
    [[nodiscard]] bool serves(WindowName window, Range range) const;

    [[nodiscard]] bool shares(WindowName window) const;  // It is live, and not private memory.

    // Undoes a write that was allowed. Any other fails check().
    static void wipe(Range range);

    void poll(unsigned times) const;
    void await(const std::function<bool()>& condition, const char* promise) const;

    // After each input: no stray write, exception or leak, and honest peers are still served.
    void check();

private:
    [[nodiscard]] const Key* live_key(WindowName window) const;
    void add_window(Bytes arena);
    void check_service();

    test::ScratchDirectory directory_;
    test::UctSession session_;
    uct_ep_h loopback_;
    test::UctWindow allocation_;
    Mapping private_memory_;
    SharedMemory shared_memory_;
    std::vector<Bytes> arenas_;
    std::list<test::UctWindow> windows_;
    std::vector<Key> keys_;
    std::size_t descriptors_ = 0;
    std::size_t mappings_ = 0;
    unsigned checks_ = 0;
};

template <typename T>
T value_of(Result<T> result)
{
    require(static_cast<bool>(result), result ? "" : result.error().text.c_str());
    return std::move(*result);
}

template <typename T>
test::Blob blob_of(const T& value)
{
    const ConstBytes bytes = bytes_of(value);
    return {bytes.begin(), bytes.end()};
}

template <typename T>
T read_as(const test::Blob& blob)
{
    T value;
    require(blob.size() == sizeof(T), "a structure has its size");
    std::memcpy(&value, blob.data(), sizeof(T));
    return value;
}

}  // namespace zipc::fuzz
