#include "base/fork.h"

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <cstdint>

namespace zipc {
namespace {

// One bit per descriptor. It takes no lock, since another thread might hold one across the fork.
constexpr std::size_t word_bits = 64;
constexpr std::size_t max_descriptors = std::size_t{1} << 20U;  // The default of fs.nr_open.
std::array<std::atomic<std::uint64_t>, max_descriptors / word_bits> owned;

void mark(int descriptor, bool ours) noexcept
{
    const auto index = static_cast<std::size_t>(descriptor);
    if (index >= max_descriptors) {
        return;
    }
    const std::uint64_t bit = std::uint64_t{1} << (index % word_bits);
    if (ours) {
        owned[index / word_bits].fetch_or(bit, std::memory_order_relaxed);
    } else {
        owned[index / word_bits].fetch_and(~bit, std::memory_order_relaxed);
    }
}

void close_owned() noexcept
{
    for (std::size_t word = 0; word < owned.size(); ++word) {
        while (const std::uint64_t bits = owned[word].load(std::memory_order_relaxed)) {
            const int descriptor = static_cast<int>(word * word_bits) + __builtin_ctzll(bits);
            mark(descriptor, false);
            ::close(descriptor);
        }
    }
}

}  // namespace

void watch_forks() noexcept
{
    [[maybe_unused]] static const int once = ::pthread_atfork(nullptr, nullptr, [] {
        ++ForkStamp::forks_;
        close_owned();
    });
}

void close_in_children(int descriptor) noexcept
{
    watch_forks();
    mark(descriptor, true);
}

void forget_descriptor(int descriptor) noexcept
{
    mark(descriptor, false);
}

}  // namespace zipc
