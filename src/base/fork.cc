#include "base/fork.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <cstdint>

namespace zipc {
namespace {

// One bit per descriptor. It takes no lock, since another thread might hold one across the fork.
constexpr std::size_t word_bits = 64;
constexpr std::size_t max_descriptors = std::size_t{1} << 20U;  // The default of fs.nr_open.
using DescriptorSet = std::array<std::atomic<std::uint64_t>, max_descriptors / word_bits>;
DescriptorSet owned;
DescriptorSet reserved;

void mark(DescriptorSet& set, int descriptor, bool is_member) noexcept
{
    const auto index = static_cast<std::size_t>(descriptor);
    if (index >= max_descriptors) {
        return;
    }
    const std::uint64_t bit = std::uint64_t{1} << (index % word_bits);
    if (is_member) {
        set[index / word_bits].fetch_or(bit, std::memory_order_relaxed);
    } else {
        set[index / word_bits].fetch_and(~bit, std::memory_order_relaxed);
    }
}

template <typename Visit>
void take_each(DescriptorSet& set, const Visit& visit) noexcept
{
    for (std::size_t word = 0; word < set.size(); ++word) {
        while (const std::uint64_t bits = set[word].load(std::memory_order_relaxed)) {
            const int descriptor = static_cast<int>(word * word_bits) + __builtin_ctzll(bits);
            mark(set, descriptor, false);
            visit(descriptor);
        }
    }
}

void close_owned() noexcept
{
    take_each(owned, ::close);
    take_each(reserved, [](int descriptor) {
        if (const int inert = ::eventfd(0, EFD_CLOEXEC); inert != descriptor) {
            ::dup3(inert, descriptor, O_CLOEXEC);
            ::close(inert);
        }
    });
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
    mark(owned, descriptor, true);
}

void reserve_in_children(int descriptor) noexcept
{
    mark(reserved, descriptor, true);
}

void forget_descriptor(int descriptor) noexcept
{
    mark(owned, descriptor, false);
    mark(reserved, descriptor, false);
}

}  // namespace zipc
