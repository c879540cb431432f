#include "fuzz/subject.h"

#include "support/logs.h"

#include <cstdio>
#include <thread>

namespace zipc::fuzz {
namespace {

constexpr std::size_t arena_size = Subject::window_size + 2 * Subject::guard_size;
constexpr std::byte background{0x5a};

const char* transport_in(const test::ScratchDirectory& directory)
{
    test::set_variable("UCX_ZIPC_DIR", directory.path());
    test::collect_logs();
    return "zipc";
}

Key key_of(const test::UctWindow& window)
{
    return value_of(unpack_key(read_as<PackedKey>(window.offer().key)));
}

std::size_t mappings_for_peers()
{
    std::size_t count = test::count_connections();
    for (const char* label : {"memfd:mock", "/SYSV"}) {
        count += test::count_mappings(label);
    }
    return count;
}

}  // namespace

void require(bool holds, const char* promise)
{
    if (!holds) {
        std::fprintf(stderr, "broken promise: %s\n", promise);
        std::abort();
    }
}

bool lies_in(Range inner, Range outer)
{
    const auto end_of = [](Range range) { return __uint128_t{raw(range.base)} + range.length; };
    return inner.base >= outer.base && end_of(inner) <= end_of(outer);
}

Subject::Subject()
    : session_(transport_in(directory_)),
      loopback_(session_.connect(session_.address())),
      allocation_(session_, test::Backing::allocated, arena_size),
      private_memory_(value_of(Mapping::of_private_memory(arena_size))),
      shared_memory_(value_of(SharedMemory::make("subject", arena_size))),
      keys_{key_of(allocation_)}
{
    session_.on_failure = [](uct_ep_h, ucs_status_t) {};
    for (std::uint8_t id = 0; id < UCT_AM_ID_MAX; ++id) {
        const auto deliver = [](void* session, void* data, std::size_t size, unsigned) {
            static_cast<test::UctSession*>(session)->on_message(
                {static_cast<std::byte*>(data), size});
            return UCS_OK;
        };
        test::must(uct_iface_set_am_handler(session_.iface, id, deliver, &session_, 0));
    }
    add_window(allocation_.bytes());
    add_window({private_memory_.data(), arena_size});
    add_window({shared_memory_.mapping.data(), arena_size});
    keys_.push_back(key_of(test::UctWindow(session_, {private_memory_.data(), arena_size})));
    check_service();  // The receiver maps a connection only when it is first used.
    descriptors_ = test::count_descriptors();
    mappings_ = mappings_for_peers();
}

void Subject::add_window(Bytes arena)
{
    wipe({address_of(arena.data), arena.size});
    arenas_.push_back(arena);
    keys_.push_back(key_of(windows_.emplace_back(session_, arena.slice(guard_size, window_size))));
}

IfaceAddress Subject::address() const
{
    return read_as<IfaceAddress>(session_.address().iface);
}

SocketName Subject::socket_of(ProcessId process) const
{
    return value_of(SocketName::of(process, directory_.path()));
}

const Key* Subject::live_key(WindowName window) const
{
    const auto found = std::find_if(keys_.begin(), keys_.end() - 1, [&](const Key& key) {
        return key.window.slot == window.slot && key.window.id == window.id;
    });
    return found == keys_.end() - 1 ? nullptr : &*found;
}

bool Subject::offers(WindowName window, Range range) const
{
    const Key* key = live_key(window);
    return key != nullptr && lies_in(range, key->range);
}

bool Subject::serves(WindowName window, Range range) const
{
    return live_key(window) != nullptr &&
           std::any_of(keys_.begin(), keys_.end() - 1,
                       [&](const Key& key) { return lies_in(range, key.range); });
}

bool Subject::shares(WindowName window) const
{
    const auto lies_at = [&](const std::byte* arena) {
        return offers(window, {address_of(arena + guard_size), window_size});
    };
    return lies_at(allocation_.bytes().data) || lies_at(shared_memory_.mapping.data());
}

void Subject::wipe(Range range)
{
    std::memset(reinterpret_cast<void*>(raw(range.base)), static_cast<int>(background),
                range.length);
}

void Subject::poll(unsigned times) const
{
    for (; times != 0; --times) {
        uct_worker_progress(session_.worker);
    }
}

void Subject::await(const std::function<bool()>& condition, const char* promise) const
{
    using namespace std::chrono_literals;
    const auto deadline = std::chrono::steady_clock::now() + 20s;
    for (unsigned polls = 1; !condition(); polls = std::min(2 * polls, 4096U)) {
        require(std::chrono::steady_clock::now() < deadline, promise);
        if (polls > 16) {
            std::this_thread::sleep_for(10us);
        }
        poll(polls);
    }
}

void Subject::check_service()
{
    bool has_arrived = false;
    test::Blob greeting(8, background);
    session_.on_message = [&](Bytes message) {
        require(test::Blob(message.begin(), message.end()) == greeting, "no message is made up");
        has_arrived = true;
    };
    test::must(test::send_message(loopback_, test::all_of(greeting), test::Layout::short_));
    await([&] { return has_arrived; }, "other peers are still heard");
    session_.on_message = nullptr;
}

void Subject::check()
{
    constexpr unsigned checks_per_look_at_mappings = 64;  // Which takes milliseconds.
    static const test::Blob untouched(arena_size, background);
    check_service();
    for (const Bytes arena : arenas_) {
        require(std::memcmp(arena.data, untouched.data(), arena_size) == 0,
                "only the bytes of an allowed access change");
    }
    await([this] { return test::count_descriptors() <= descriptors_; }, "no descriptor leaks");
    if (checks_++ % checks_per_look_at_mappings == 0) {
        await([this] { return mappings_for_peers() <= mappings_; }, "no mapping leaks");
    }
    for (const std::string& line : test::take_logs()) {
        require(line.rfind("zipc: internal fault", 0) != 0 &&
                    line.rfind("zipc: out of host memory", 0) != 0,
                "no exception is thrown");
    }
}

}  // namespace zipc::fuzz
