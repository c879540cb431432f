#pragma once

#include "differential/program.h"
#include "support/uct_session.h"

#include <array>
#include <atomic>

namespace zipc::test::differential {

// What the ranks of one run share, outside UCX.
struct SharedState {
    // Bytes that one rank writes before a barrier, and others read after it.
    template <std::size_t capacity>
    class Note {
    public:
        template <typename Container>
        void write(const Container& content)
        {
            size_ = std::min(content.size(), capacity);
            std::copy_n(reinterpret_cast<const std::byte*>(content.data()), size_, bytes_.begin());
        }
        [[nodiscard]] Blob blob() const { return {bytes_.begin(), bytes_.begin() + size_}; }
        [[nodiscard]] std::string text() const
        {
            return {reinterpret_cast<const char*>(bytes_.data()), size_};
        }

    private:
        std::size_t size_ = 0;
        std::array<std::byte, capacity> bytes_{};
    };

    struct Result {
        Note<400> fault;
        std::uint64_t digest = 0;
    };

    std::atomic<std::uint64_t> arrivals;  // At barriers, by all ranks together.
    std::atomic<bool> has_failed;
    std::array<Note<4 * KiB>, max_ranks> addresses;
    std::array<Note<KiB>, OneSided::max_windows> keys;
    std::atomic<std::uint64_t> value;  // An address or a digest.
    std::atomic<std::uint64_t> sum;
    std::atomic<bool> has_closed;
    std::array<std::size_t, max_ranks> steps_begun;
    std::array<std::array<Result, max_ranks>, max_steps + 1> results;
};

}  // namespace zipc::test::differential
