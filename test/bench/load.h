#pragma once

#include "base/bytes.h"

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

// A load moves blocks between an initiator's buffer and scattered places in an owner's pool.
// ucp-load and bare-load take the same description of one.

namespace zipc::bench {

enum class PoolKind { allocated, memfd, malloc };
enum class OwnerMode { polling, sleeping };
enum class ErrorMode { none, peer };
enum class Operation { put, get, tag };  // The owner sends the tagged messages.

struct Block {
    std::size_t in_pool;
    std::size_t in_buffer;
};

// A pass posts every block, and then waits for them all.
struct Step {
    Operation operation;
    std::size_t block_size;
    std::size_t blocks;
    std::size_t passes;  // Warm ones, after the first.
};

struct Load {
    // From "POOL_KIND POOL_BYTES OWNER_MODE ERROR_MODE OPERATION:BLOCK_BYTES:BLOCKS:PASSES...".
    static Load parse(const std::vector<std::string>& words);

    // Distinct places in a fixed random order, which come round again if the pool has too few.
    [[nodiscard]] std::vector<Block> blocks_of(const Step& step) const;
    [[nodiscard]] std::size_t buffer_size() const;

    PoolKind pool_kind;
    std::size_t pool_size;
    OwnerMode owner_mode;
    ErrorMode error_mode;
    std::vector<Step> steps;
};

// Zeroed memory that is never freed. Shared memory is a memfd whose descriptor stays open.
Bytes make_memory(PoolKind kind, std::size_t size);

// Gives every page its memory, as in a pool that is in use.
void touch(Bytes memory);

// Counts within the affinity mask, and wraps round.
void pin_to_nth_core(unsigned wanted);

class Stopwatch {
public:
    [[nodiscard]] double seconds() const
    {
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    }

private:
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace zipc::bench
