#include "load.h"

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>
#include <sstream>
#include <stdexcept>

namespace zipc::bench {
namespace {

constexpr std::size_t small_page = 4 * KiB;

// The names are in the order of the enumeration.
template <typename Enum>
Enum choice(const std::string& word, std::initializer_list<const char*> names)
{
    const auto* found = std::find(names.begin(), names.end(), word);
    if (found == names.end()) {
        throw std::runtime_error("unknown word '" + word + "'");
    }
    return static_cast<Enum>(found - names.begin());
}

Step parse_step(std::string text, std::size_t pool_size)
{
    std::replace(text.begin(), text.end(), ':', ' ');
    std::istringstream fields(text);
    std::string operation;
    Step step{};
    fields >> operation >> step.block_size >> step.blocks >> step.passes;
    if (fields.fail() || step.blocks == 0 || step.block_size == 0 ||
        step.block_size % sizeof(std::uint64_t) != 0 || step.block_size > pool_size) {
        throw std::runtime_error("'" + text + "' needs blocks of whole words that fit the pool");
    }
    step.operation = choice<Operation>(operation, {"put", "get", "tag"});
    return step;
}

}  // namespace

Load Load::parse(const std::vector<std::string>& words)
{
    if (words.size() < 5) {
        throw std::runtime_error(
            "the arguments are: allocated|memfd|malloc POOL_BYTES polling|sleeping none|peer "
            "put|get|tag:BLOCK_BYTES:BLOCKS:PASSES...");
    }
    Load load{choice<PoolKind>(words[0], {"allocated", "memfd", "malloc"}),
              std::stoul(words[1]),
              choice<OwnerMode>(words[2], {"polling", "sleeping"}),
              choice<ErrorMode>(words[3], {"none", "peer"}),
              {}};
    for (auto word = words.begin() + 4; word != words.end(); ++word) {
        load.steps.push_back(parse_step(*word, load.pool_size));
    }
    return load;
}

std::vector<Block> Load::blocks_of(const Step& step) const
{
    // A lone block needs no list of every place, which for 8 bytes would be long.
    std::vector<std::size_t> places(step.blocks == 1 ? 1 : pool_size / step.block_size);
    std::iota(places.begin(), places.end(), 0);
    std::shuffle(places.begin(), places.end(), std::mt19937_64(step.block_size));
    std::vector<Block> blocks(step.blocks);
    for (std::size_t index = 0; index < blocks.size(); ++index) {
        const std::size_t turn = index % places.size();
        blocks[index] = {places[turn] * step.block_size, turn * step.block_size};
    }
    return blocks;
}

std::size_t Load::buffer_size() const
{
    std::size_t size = 0;
    for (const Step& step : steps) {
        size = std::max(size, step.blocks * step.block_size);
    }
    return std::min(size, pool_size);
}

Bytes make_memory(PoolKind kind, std::size_t size)
{
    void* memory = nullptr;
    if (kind == PoolKind::malloc) {
        memory = std::calloc(size, 1);
    } else if (const int file = ::memfd_create("pool", 0);
               ::ftruncate(file, static_cast<off_t>(size)) == 0) {
        memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
    if (memory == nullptr || memory == MAP_FAILED) {
        throw std::runtime_error("no memory for " + std::to_string(size) + " bytes");
    }
    return {static_cast<std::byte*>(memory), size};
}

void touch(Bytes memory)
{
    // Quicker than a fault for each page, where the kernel has it.
    const std::size_t lead = reinterpret_cast<std::uintptr_t>(memory.data) % small_page;
    ::madvise(memory.data - lead, memory.size + lead, MADV_POPULATE_WRITE);
    for (std::size_t at = 0; at < memory.size; at += small_page) {
        static_cast<volatile std::byte*>(memory.data)[at] = {};
    }
}

void pin_to_nth_core(unsigned wanted)
{
    cpu_set_t allowed;
    cpu_set_t chosen;
    ::sched_getaffinity(0, sizeof(allowed), &allowed);
    CPU_ZERO(&chosen);
    wanted %= CPU_COUNT(&allowed);
    for (unsigned core = 0; CPU_COUNT(&chosen) == 0; ++core) {
        if (CPU_ISSET(core, &allowed) && wanted-- == 0) {
            CPU_SET(core, &chosen);
        }
    }
    ::sched_setaffinity(0, sizeof(chosen), &chosen);
}

}  // namespace zipc::bench
