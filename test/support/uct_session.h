#pragma once

#include "base/bytes.h"
#include "support/ranks.h"

#include <ucs/async/async_fwd.h>
#include <uct/api/uct.h>

#include <array>
#include <list>
#include <memory>

namespace zipc::test {

enum class Backing { allocated, registered };
enum class KeyKind { plain, revocable };
enum class Layout { short_, bcopy, zcopy, iov };
inline constexpr std::array<Layout, 4> all_layouts{Layout::short_, Layout::bcopy, Layout::zcopy,
                                                   Layout::iov};

// What an initiator needs in order to reach a window.
struct Offer {
    void send(const Wire& wire) const;
    static Offer receive(const Wire& wire);

    std::uint64_t address;
    Blob key;
};

struct UctAddress {
    [[nodiscard]] const uct_device_addr_t* device_addr() const
    {
        return reinterpret_cast<const uct_device_addr_t*>(device.data());
    }
    [[nodiscard]] const uct_iface_addr_t* iface_addr() const
    {
        return reinterpret_cast<const uct_iface_addr_t*>(iface.data());
    }

    Blob device;
    Blob iface;
};

// Null if UCX has no such component.
uct_component_h find_component(const std::string& name);
ucs_status_t open_domain(uct_component_h component, uct_md_h* md);

// A memory domain, worker and interface of zipc, through the public UCT API.
class UctSession {
public:
    using Handler = std::function<void(Bytes)>;
    static constexpr std::uint8_t message_id = 7;

    explicit UctSession(const char* transport = "zipc");
    UctSession(const UctSession&) = delete;
    UctSession& operator=(const UctSession&) = delete;
    ~UctSession();

    [[nodiscard]] UctAddress address() const;
    [[nodiscard]] UctAddress swap_addresses(const Wire& wire) const;
    ucs_status_t try_connect(const UctAddress& peer, uct_ep_h* ep);
    uct_ep_h connect(const UctAddress& peer);
    void disconnect(uct_ep_h ep);

    // Swaps addresses and connects; the peer does the same.
    uct_ep_h pair_up(const Wire& wire);
    void progress_until(const std::function<bool()>& done) const;

    // Makes progress while the operation finds no resources. Throws if it fails.
    void retry(const std::function<ucs_status_t()>& start) const;

    // Arms the interface and waits on its descriptor. False if the whole time passed in silence.
    [[nodiscard]] bool sleep(std::chrono::milliseconds limit) const;
    void sleep_until(const std::function<bool()>& done) const;

    uct_component_h component = nullptr;
    uct_md_h md = nullptr;
    uct_worker_h worker = nullptr;
    uct_iface_h iface = nullptr;
    uct_iface_attr_t attributes{};
    Handler on_message;
    std::function<void(uct_ep_h, ucs_status_t)> on_failure = [](uct_ep_h, ucs_status_t) {};

private:
    explicit UctSession(uct_component_h found) : component(found) {}
    void open_iface(const char* transport);

    ucs_async_context_t* async_ = nullptr;
    std::list<uct_ep_h> endpoints_;
};

// A window of this process.
class UctWindow {
public:
    UctWindow(const UctSession& session, Backing backing, std::size_t size);
    UctWindow(const UctSession& session, Bytes to_register);
    UctWindow(const UctWindow&) = delete;
    UctWindow& operator=(const UctWindow&) = delete;
    ~UctWindow();

    [[nodiscard]] Bytes bytes() const { return bytes_; }
    [[nodiscard]] uct_mem_h handle() const { return allocation_.memh; }
    [[nodiscard]] Offer offer(KeyKind kind = KeyKind::plain) const;

    // Deregisters it as UCP does after a failure, and gives the status of the completion.
    ucs_status_t invalidate();

protected:
    UctWindow(uct_md_h md, Bytes bytes) : md_(md), bytes_(bytes) {}

    uct_md_h md_;
    Blob heap_;
    Bytes bytes_;
    uct_allocated_memory_t allocation_{};
};

// libuct stops empty registrations, so this one goes straight to the domain's table.
struct EmptyWindow : UctWindow {
    EmptyWindow(const UctSession& session, std::byte* base);
};

// A peer's window, with every way of moving bytes to and from it.
class UctRemote {
public:
    UctRemote(const UctSession& session, uct_ep_h ep, const Offer& offer);
    UctRemote(const UctRemote&) = delete;
    UctRemote& operator=(const UctRemote&) = delete;
    ~UctRemote();

    // Each gives what UCT does, so the operation may go on.
    [[nodiscard]] ucs_status_t start_put(Bytes local, std::int64_t offset, Layout layout,
                                         uct_completion_t* done = nullptr) const;
    [[nodiscard]] ucs_status_t start_get(Bytes local, std::int64_t offset, Layout layout,
                                         uct_completion_t* done = nullptr) const;

    // Makes progress until everything on the endpoint has ended.
    [[nodiscard]] ucs_status_t flush() const;

    // Each flushes too, unless the operation is refused.
    [[nodiscard]] ucs_status_t put(Bytes local, std::int64_t offset = 0,
                                   Layout layout = Layout::zcopy) const;
    [[nodiscard]] ucs_status_t get(Bytes local, std::int64_t offset = 0,
                                   Layout layout = Layout::zcopy) const;
    [[nodiscard]] bool holds_pattern(std::size_t size, std::uint64_t seed) const;
    [[nodiscard]] ucs_status_t pointer(std::int64_t offset, std::byte** local);

    uct_component_h component;
    uct_worker_h worker;
    uct_ep_h ep;
    std::uint64_t address;
    uct_rkey_bundle_t key{};
};

// The first 8 bytes of a short message travel as its header.
ucs_status_t send_message(uct_ep_h ep, Bytes message, Layout layout,
                          std::uint8_t id = UctSession::message_id);

}  // namespace zipc::test
