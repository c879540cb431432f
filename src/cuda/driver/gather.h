#pragma once

// The gather kernel's work, written so that the host compiler can build and test it too.

#include <cstdint>

#if defined(__CUDACC__)
#define ZIPC_ON_BOTH __host__ __device__
#else
#define ZIPC_ON_BOTH
#endif

namespace zipc::cuda {

constexpr const char* gather_kernel_name = "zipc_gather";

// The kernel's one parameter. It travels by value, so it fits the 4 KiB that a launch allows.
// Block b of the grid copies piece b.
struct GatherList {
    static constexpr unsigned capacity = 168;
    static constexpr unsigned threads_per_block = 256;

    struct Piece {
        std::uint64_t to;
        std::uint64_t from;
        std::uint64_t length;
    };

    Piece pieces[capacity];  // NOLINT(modernize-avoid-c-arrays): std::array is not device code.
};
static_assert(sizeof(GatherList) <= 4096);

struct alignas(16) WideWord {
    std::uint64_t low;
    std::uint64_t high;
};

// Threads take words in turn, so that neighbours touch neighbouring memory. The bytes before the
// first whole word and after the last go singly.
template <typename Word>
ZIPC_ON_BOTH void copy_words(const GatherList::Piece& piece, unsigned thread, unsigned threads)
{
    auto* to = reinterpret_cast<unsigned char*>(piece.to);
    const auto* from = reinterpret_cast<const unsigned char*>(piece.from);
    const std::uint64_t to_boundary = (0 - piece.to) % sizeof(Word);
    const std::uint64_t head = to_boundary < piece.length ? to_boundary : piece.length;
    const std::uint64_t words = (piece.length - head) / sizeof(Word);
    for (std::uint64_t at = thread; at < head; at += threads) {
        to[at] = from[at];
    }
    for (std::uint64_t word = thread; word < words; word += threads) {
        reinterpret_cast<Word*>(to + head)[word] = reinterpret_cast<const Word*>(from + head)[word];
    }
    for (std::uint64_t at = head + words * sizeof(Word) + thread; at < piece.length;
         at += threads) {
        to[at] = from[at];
    }
}

// One thread's share of a piece, in the widest words to which both sides can be aligned.
ZIPC_ON_BOTH inline void copy_share(const GatherList::Piece& piece, unsigned thread,
                                    unsigned threads)
{
    const std::uint64_t skew = piece.to - piece.from;
    if (skew % sizeof(WideWord) == 0) {
        copy_words<WideWord>(piece, thread, threads);
    } else if (skew % sizeof(std::uint32_t) == 0) {
        copy_words<std::uint32_t>(piece, thread, threads);
    } else {
        copy_words<unsigned char>(piece, thread, threads);
    }
}

}  // namespace zipc::cuda
