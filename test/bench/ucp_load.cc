// Times a load (see load.h) through UCP, between two processes with a core each. Each step has a
// first pass and then its warm passes; the bytes are new for both, and checked after both.
// Prints samples in blocks per second, named "STEP.first" and "STEP.warm", and with "-posting"
// added for the time that it took to post them.

#include "base/ids.h"
#include "load.h"
#include "sampler.h"
#include "support/observe.h"
#include "support/ucp_session.h"

#include <unistd.h>

#include <atomic>
#include <iostream>

namespace {

using namespace zipc;
using namespace zipc::bench;
using namespace zipc::test;

// The warm-up is for lazy work, such as mapping on reuse. It is as long as the warm phase, because
// each process fills its own page tables, and parts go to either.
enum class Phase : unsigned { first, warm_up, warm };
constexpr std::array phases{Phase::first, Phase::warm_up, Phase::warm};

// One phase of one step.
struct Round {
    [[nodiscard]] std::size_t passes() const { return phase == Phase::first ? 1 : step.passes; }

    std::size_t step_index;
    Phase phase;
    const Step& step;
    const std::vector<Block>& blocks;
    std::uint64_t number;  // From 1.
};

// Only the initiator has them.
struct Rates {
    double moving = 0;
    double posting = 0;
};

// What both processes have: a session, registered memory, and an endpoint to the other.
class Side {
public:
    Side(const Load& load, const Wire& wire, bool owns_pool)
        : load_(load),
          wire_(wire),
          owns_pool_(owns_pool),
          session_(UCS_THREAD_MODE_SINGLE,
                   load.owner_mode == OwnerMode::sleeping ? std::uint64_t{UCP_FEATURE_WAKEUP} : 0),
          window_(make_window())
    {
        touch(window_.bytes());
        if (load.error_mode == ErrorMode::peer) {
            session_.error_mode = UCP_ERR_HANDLING_MODE_PEER;
        }
        ep_ = session_.pair_up(wire);
        // Wiring up needs both sides, and must not be timed.
        session_.flush(ep_);
        session_.meet(wire);
    }

    void be_owner(const std::atomic<std::uint64_t>& finished_rounds) const
    {
        window_.offer().send(wire_);
        for_each_round([&](const Round& round) {
            if (round.step.operation == Operation::tag) {
                for (std::size_t pass = 0; pass < round.passes(); ++pass) {
                    exchange_messages(round);
                }
            }
            if (load_.owner_mode == OwnerMode::polling) {
                while (finished_rounds < round.number) {
                    ucp_worker_progress(session_.worker);
                }
            }
            wire_.wait();
            return Rates{};
        });
    }

    void be_initiator(std::atomic<std::uint64_t>& finished_rounds) const
    {
        const Offer pool = Offer::receive(wire_);
        ucp_rkey_h key = nullptr;
        must(ucp_ep_rkey_unpack(ep_, pool.key.data(), &key));
        for_each_round([&](const Round& round) {
            if (load_.owner_mode == OwnerMode::sleeping && round.phase != Phase::warm_up) {
                ::usleep(2000);  // Long enough for the owner to be asleep.
            }
            const Rates rates = time_round(round, pool.address, key);
            session_.flush(ep_);  // The last message's acknowledgement may still be queued.
            finished_rounds = round.number;
            wire_.signal();
            return rates;
        });
        ucp_rkey_destroy(key);
    }

private:
    [[nodiscard]] UcpWindow make_window() const
    {
        const std::size_t size = owns_pool_ ? load_.pool_size : load_.buffer_size();
        if (load_.pool_kind == PoolKind::allocated) {
            return {session_, {nullptr, size}, true};
        }
        return {session_, make_memory(load_.pool_kind, size)};
    }

    template <typename Transfer>
    void for_each_round(const Transfer& transfer) const
    {
        std::uint64_t number = 0;
        for (std::size_t index = 0; index < load_.steps.size(); ++index) {
            const Step& step = load_.steps[index];
            const std::vector<Block> blocks = load_.blocks_of(step);
            const bool is_source = owns_pool_ != (step.operation == Operation::put);
            for (const Phase phase : phases) {
                if (phase != Phase::first && step.passes == 0) {
                    break;
                }
                const Round round{index, phase, step, blocks, ++number};
                const bool checked = phase != Phase::warm_up;
                if (checked && is_source) {
                    fill_blocks(round);
                }
                session_.meet(wire_);
                const tool::CoreDistance before = sampler_.look();
                const Rates rates = transfer(round);
                report(round, rates, tool::if_steady(before, sampler_.look()));
                if (checked && !is_source) {
                    check_blocks(round);
                }
            }
        }
        session_.meet(wire_);
    }

    [[nodiscard]] std::byte* own(const Block& block) const
    {
        return window_.bytes().data + (owns_pool_ ? block.in_pool : block.in_buffer);
    }

    // Every word differs from every other, of this round or any.
    template <typename Visit>
    void for_each_word(const Round& round, const Visit& visit) const
    {
        const std::size_t distinct =
            std::min(round.blocks.size(), load_.pool_size / round.step.block_size);
        const std::size_t words = round.step.block_size / sizeof(std::uint64_t);
        for (const Block& block : Span<const Block>{round.blocks.data(), distinct}) {
            auto* word = reinterpret_cast<std::uint64_t*>(own(block));
            const std::uint64_t origin = (round.number << 48U) + block.in_pool;
            for (std::size_t index = 0; index < words; ++index) {
                visit(word[index], mix(origin, 0) + index * 0x0101010101010101U);
            }
        }
    }

    void fill_blocks(const Round& round) const
    {
        for_each_word(round, [](std::uint64_t& word, std::uint64_t value) { word = value; });
    }

    void check_blocks(const Round& round) const
    {
        std::uint64_t wrong = 0;
        for_each_word(round, [&](std::uint64_t word, std::uint64_t due) { wrong |= word ^ due; });
        if (wrong != 0) {
            throw std::runtime_error("wrong bytes in step " + std::to_string(round.step_index));
        }
    }

    void report(const Round& round, Rates rates, std::optional<tool::CoreDistance> distance) const
    {
        const std::string name =
            std::to_string(round.step_index) + (round.phase == Phase::first ? ".first" : ".warm");
        if (round.phase != Phase::warm_up) {
            sampler_.print(name, distance, rates.moving);
        }
        if (round.phase != Phase::warm_up && rates.posting > 0) {
            sampler_.print(name + "-posting", distance, rates.posting);
        }
    }

    [[nodiscard]] Rates time_round(const Round& round, std::uint64_t pool, ucp_rkey_h key) const
    {
        const bool times_posting = round.blocks.size() > 1;  // The clock would weigh on one block.
        double posting = 0;
        const Stopwatch watch;
        for (std::size_t pass = 0; pass < round.passes(); ++pass) {
            if (round.step.operation == Operation::tag) {
                exchange_messages(round);
                continue;
            }
            posting -= times_posting ? watch.seconds() : 0;
            post(round, pool, key);
            posting += times_posting ? watch.seconds() : 0;
            finish(ucp_ep_flush_nbx(ep_, &plain_));
        }
        const double elapsed = watch.seconds();
        const auto moved = static_cast<double>(round.passes() * round.blocks.size());
        return {moved / elapsed, posting > 0 ? moved / posting : 0};
    }

    void post(const Round& round, std::uint64_t pool, ucp_rkey_h key) const
    {
        const std::size_t size = round.step.block_size;
        ucp_request_param_t param{};
        param.op_attr_mask = round.blocks.size() > 1 ? UCP_OP_ATTR_FLAG_MULTI_SEND : 0;  // As NIXL.
        for (const Block& block : round.blocks) {
            const std::uint64_t remote = pool + block.in_pool;
            ucs_status_ptr_t request =
                round.step.operation == Operation::put
                    ? ucp_put_nbx(ep_, own(block), size, remote, key, &param)
                    : ucp_get_nbx(ep_, own(block), size, remote, key, &param);
            if (UCS_PTR_IS_PTR(request)) {
                ucp_request_free(request);  // The flush waits for it.
            } else {
                must(UCS_PTR_STATUS(request));
            }
        }
    }

    void exchange_messages(const Round& round) const
    {
        const std::size_t size = round.step.block_size;
        for (const Block& block : round.blocks) {
            finish(owns_pool_ ? ucp_tag_send_nbx(ep_, own(block), size, 0, &plain_)
                              : ucp_tag_recv_nbx(session_.worker, own(block), size, 0, 0, &plain_));
        }
    }

    // Unlike the session's, it never yields the core.
    void finish(ucs_status_ptr_t request) const
    {
        if (!UCS_PTR_IS_PTR(request)) {
            return must(UCS_PTR_STATUS(request));
        }
        const bool sleeps = owns_pool_ && load_.owner_mode == OwnerMode::sleeping;
        while (ucp_request_check_status(request) == UCS_INPROGRESS) {
            if (ucp_worker_progress(session_.worker) == 0 && sleeps &&
                ucp_request_check_status(request) == UCS_INPROGRESS) {
                must(ucp_worker_wait(session_.worker));
            }
        }
        must(ucp_request_check_status(request));
        ucp_request_free(request);
    }

    const Load& load_;
    const Wire& wire_;
    bool owns_pool_;
    const Sampler sampler_{owns_pool_ ? Sampler::Side::second : Sampler::Side::first};
    UcpSession session_;
    UcpWindow window_;
    ucp_ep_h ep_ = nullptr;
    ucp_request_param_t plain_{};
};

}  // namespace

int main(int count, char** words)
{
    try {
        const Load load = Load::parse({words + 1, words + count});
        // In memory, so that a polling owner makes no system call to learn that a round is over.
        using Count = std::atomic<std::uint64_t>;
        Count& finished_rounds = *new (make_memory(PoolKind::memfd, sizeof(Count)).data) Count(0);
        Job job;
        job.spokes = 1;
        job.deadline = std::chrono::minutes(5);
        job.spoke = [&](const Wire& wire, std::size_t) {
            pin_to_nth_core(0);
            Side(load, wire, true).be_owner(finished_rounds);
        };
        job.hub = [&](const std::vector<Wire>& wires) {
            pin_to_nth_core(1);
            try {
                Side(load, wires[0], false).be_initiator(finished_rounds);
            } catch (...) {
                finished_rounds = UINT64_MAX;
                throw;
            }
        };
        if (const std::string faults = job.run(); !faults.empty()) {
            throw std::runtime_error(faults);
        }
    } catch (const std::exception& error) {
        std::cerr << "ucp-load: " << error.what() << '\n';
        return 1;
    }
}
