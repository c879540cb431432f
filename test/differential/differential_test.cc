// Runs generated programs on stock UCX and on zipc. DIFFERENTIAL_SEED names the first program, and
// DIFFERENTIAL_SECONDS asks for as many as fit in that time.

#include "base/shared_heap.h"
#include "differential/run.h"
#include "support/fixture.h"

#include <iostream>

namespace zipc::test::differential {
namespace {

std::uint64_t number_in(const char* variable, std::uint64_t otherwise)
{
    const char* text = std::getenv(variable);
    return text != nullptr ? std::stoull(text) : otherwise;
}

// Empty if zipc did right. Each step checks its own results, so a fault of stock's excuses nothing.
std::string fault_of_zipc(const RunResult& stock, const RunResult& zipc)
{
    if (const std::string fault = zipc.first_fault(); !fault.empty()) {
        return fault;
    }
    const std::size_t right_on_stock = stock.steps.size() - (stock.first_fault().empty() ? 0 : 1);
    for (std::size_t step = 0; step < right_on_stock; ++step) {
        for (std::size_t rank = 0; rank < stock.steps[step].size(); ++rank) {
            if (stock.steps[step][rank].digest != zipc.steps[step][rank].digest) {
                return "step " + std::to_string(step) + ", rank " + std::to_string(rank) +
                       ": the bytes differ from stock's";
            }
        }
    }
    return "";
}

// Leaves out steps, and then accesses, for as long as zipc still fails and time is left.
Program shortened(Program program, std::size_t failing_step)
{
    const auto deadline = std::chrono::steady_clock::now() + patience();
    const auto try_instead = [&](Program shorter) {
        if (std::chrono::steady_clock::now() < deadline &&
            !run(shorter, Transports::zipc).first_fault().empty()) {
            program = std::move(shorter);
        }
    };
    program.steps.resize(std::min(program.steps.size(), failing_step + 1), Fork{});
    for (auto index = static_cast<std::ptrdiff_t>(program.steps.size()); index-- != 0;) {
        Program shorter = program;
        shorter.steps.erase(shorter.steps.begin() + index);
        try_instead(std::move(shorter));
    }
    const auto accesses_in = [](Program& some) {
        auto* last = some.steps.empty() ? nullptr : std::get_if<OneSided>(&some.steps.back());
        return last != nullptr ? &last->accesses : nullptr;
    };
    // Fences and flushes stay, for they are what makes the program legal.
    for (auto index = accesses_in(program) != nullptr ? accesses_in(program)->size() : 0;
         index-- != 0;) {
        Program shorter = program;
        std::vector<Access>& accesses = *accesses_in(shorter);
        if (accesses[index].verb < Access::Verb::fence || index == 0 ||
            index + 1 == accesses.size() || accesses[index + 1].verb == accesses[index].verb) {
            accesses.erase(accesses.begin() + static_cast<std::ptrdiff_t>(index));
            try_instead(std::move(shorter));
        }
    }
    return program;
}

TEST(Differential, WhateverIsRightOnStockIsRightOnZipc)
{
    const bool has_heap = SharedHeap::loaded() != nullptr;
    const std::uint64_t usual_programs = has_heap ? 12 : 24;
    const std::uint64_t first = number_in("DIFFERENTIAL_SEED", 1);
    const auto end = std::chrono::steady_clock::now() +
                     std::chrono::seconds(number_in("DIFFERENTIAL_SECONDS", 0));
    std::uint64_t programs = 0;
    std::uint64_t wrong_on_stock = 0;
    CounterValues carried;
    for (; programs < usual_programs || std::chrono::steady_clock::now() < end; ++programs) {
        const std::uint64_t seed = first + programs;
        const Program program = generate(seed);
        std::optional<QuickHooks> hooks;
        if (seed % 32 != 0) {
            hooks.emplace();
        }
        const RunResult stock = run(program, Transports::stock);
        const RunResult zipc = run(program, Transports::zipc);
        if (!stock.first_fault().empty()) {
            ++wrong_on_stock;
            std::cout << "seed " << seed << " fails on stock, at " << stock.first_fault() << "; "
                      << surroundings_of(program) << '\n';
        }
        // If stock crashes as it starts, the shared heap under it is at fault.
        EXPECT_FALSE(has_heap && stock.steps.size() <= 1 &&
                     stock.first_fault().find("crashed") != std::string::npos)
            << "seed " << seed;
        if (const std::string fault = fault_of_zipc(stock, zipc); !fault.empty()) {
            ADD_FAILURE() << "DIFFERENTIAL_SEED=" << seed << " fails on zipc, at " << fault
                          << "\nShortened: " << to_text(shortened(program, zipc.steps.size() - 1));
            continue;
        }
        const auto total = [](CounterValues counters) {
            return counters["am_bytes"] + counters["put_bytes"] + counters["get_bytes"];
        };
        EXPECT_EQ(total(stock.counters), 0U) << "seed " << seed;
        for (const auto& [name, value] : zipc.counters) {
            carried[name] += value;
        }
    }
    std::cout << programs << " programs, of which " << wrong_on_stock << " fail on stock"
              << std::endl;
    for (const char* path :
         {"am_bytes", "mapped_bytes", "kernel_bytes", "served_bytes", "atomics"}) {
        EXPECT_GT(carried[path], 0U) << path;
    }
    EXPECT_EQ(carried["heap_peak_bytes"] != 0, has_heap);
}

}  // namespace
}  // namespace zipc::test::differential
