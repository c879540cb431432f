// The steps that put, get and apply atomics.

#include "differential/process.h"
#include "support/observe.h"
#include "support/party.h"
#include "support/pattern.h"

#include <deque>
#include <utility>

namespace zipc::test::differential {
namespace {

using Verb = Access::Verb;

// For a compare-and-swap, `result` starts as the new value, and `operand` is the expected one.
ucs_status_ptr_t start_atomic(ucp_ep_h ep, Verb verb, const std::uint64_t& operand, Bytes result,
                              std::uint64_t remote, ucp_rkey_h key)
{
    ucp_request_param_t params{};
    params.op_attr_mask =
        UCP_OP_ATTR_FIELD_DATATYPE | (verb != Verb::add ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0);
    params.datatype = ucp_dt_make_contig(result.size);
    params.reply_buffer = result.data;
    const ucp_atomic_op_t operation = verb == Verb::swap               ? UCP_ATOMIC_OP_SWAP
                                      : verb == Verb::compare_and_swap ? UCP_ATOMIC_OP_CSWAP
                                                                       : UCP_ATOMIC_OP_ADD;
    return ucp_atomic_op_nbx(ep, operation, &operand, 1, remote, key, &params);
}

// Does the same to the model of the word, and to that of the result. Gives the operand.
std::uint64_t model_atomic(Verb verb, Bytes word, Bytes result)
{
    std::uint64_t given = 0;
    std::uint64_t present = 0;
    std::memcpy(&given, result.data, result.size);
    std::memcpy(&present, word.data, word.size);
    const std::uint64_t expected = present + given % 2;  // Half of the comparisons fail.
    const uct_atomic_op_t operation = verb == Verb::swap               ? UCT_ATOMIC_OP_SWAP
                                      : verb == Verb::compare_and_swap ? UCT_ATOMIC_OP_CSWAP
                                                                       : UCT_ATOMIC_OP_ADD;
    AtomicCall{operation, word.size, true, given, expected}.model(word.data);
    if (verb != Verb::add) {
        std::memcpy(result.data, &present, result.size);
    }
    return verb == Verb::compare_and_swap ? expected : given;
}

}  // namespace

void Process::perform(const OneSided& step)
{
    seed_ += 2;
    const Region& shared = region(step.remote);
    std::deque<UcpWindow> windows;
    if (rank_ == step.remote.rank) {
        fill(shared.bytes(), seed_);
        state_.value = raw(address_of(shared.bytes().data));
        std::size_t start = 0;
        for (std::size_t index = 0; index < step.window_ends.size(); ++index) {
            const Bytes part = shared.bytes().slice(start, step.window_ends[index] - start);
            const bool has_handle = shared.allocation() != nullptr && part.size == region_size;
            const UcpWindow& window =
                has_handle ? *shared.allocation() : windows.emplace_back(session_, part);
            state_.keys.at(index).write(window.offer().key);
            start += part.size;
        }
    }
    barrier();
    if (rank_ == step.local.rank) {
        access(step);
    }
    barrier();
    if (rank_ == step.remote.rank) {
        require(digest_of(shared.bytes()) == state_.value, "the windows hold what was written");
        note(shared.bytes());
    }
}

// Each access has local bytes of its own. Both regions are modelled as the accesses are posted.
void Process::access(const OneSided& step)
{
    ucp_ep_h ep = endpoints_.at(step.remote.rank);
    std::deque<UcpRemote> keys;
    for (std::size_t index = 0; index < step.window_ends.size(); ++index) {
        keys.emplace_back(session_, ep, Offer{state_.value, state_.keys.at(index).blob()});
    }
    const Bytes local = region(step.local).bytes();
    fill(local, seed_ - 1);
    Blob local_model = pattern(region_size, seed_ - 1);
    Blob remote_model = pattern(region_size, seed_);
    std::deque<std::uint64_t> operands;
    std::vector<ucs_status_ptr_t> requests;
    const ucp_request_param_t plain{};
    const auto flush = [&] {
        requests.push_back(ucp_ep_flush_nbx(ep, &plain));
        for (ucs_status_ptr_t request : std::exchange(requests, {})) {
            must(finish(request));
        }
    };
    std::size_t used = 0;
    for (const auto& [verb, offset, length, window] : step.accesses) {
        const Bytes here = local.slice(used, length);
        const Bytes here_in_model = all_of(local_model).slice(used, length);
        const Bytes there_in_model = all_of(remote_model).slice(offset, length);
        const std::uint64_t there = state_.value + offset;
        ucp_rkey_h key = keys.at(window).key();
        used += round_up(length, sizeof(std::uint64_t));
        if (verb == Verb::put) {
            std::copy_n(here_in_model.data, length, there_in_model.data);
            requests.push_back(ucp_put_nbx(ep, here.data, length, there, key, &plain));
        } else if (verb == Verb::get) {
            std::copy_n(there_in_model.data, length, here_in_model.data);
            requests.push_back(ucp_get_nbx(ep, here.data, length, there, key, &plain));
        } else if (verb == Verb::fence) {
            must(ucp_worker_fence(session_.worker));
        } else if (verb == Verb::flush) {
            flush();
        } else {
            operands.push_back(model_atomic(verb, there_in_model, here_in_model));
            requests.push_back(start_atomic(ep, verb, operands.back(), here, there, key));
        }
    }
    flush();
    require(std::memcmp(local.data, local_model.data(), local.size) == 0,
            "gets and atomics fetched what was there");
    note(local);
    state_.value = digest_of(all_of(remote_model));
}

// The additions may come in any order, but each must fetch a number of its own.
void Process::perform(const Contention& step)
{
    const Bytes word = bytes(step.word, sizeof(std::uint64_t));
    std::optional<UcpWindow> window;
    if (rank_ == step.word.rank) {
        std::fill(word.begin(), word.end(), std::byte{});
        const UcpWindow* allocation = region(step.word).allocation();
        state_.keys[0].write(
            (allocation != nullptr ? *allocation : window.emplace(session_, word)).offer().key);
        state_.value = raw(address_of(word.data));
        state_.sum = 0;
    }
    barrier();
    if (rank_ != step.word.rank) {
        ucp_ep_h ep = endpoints_.at(step.word.rank);
        const UcpRemote remote(session_, ep, {state_.value, state_.keys[0].blob()});
        const std::uint64_t one = 1;
        for (unsigned done = 0; done < step.additions; ++done) {
            std::uint64_t fetched = 0;
            must(finish(start_atomic(ep, Verb::fetch_and_add, one,
                                     {reinterpret_cast<std::byte*>(&fetched), sizeof(fetched)},
                                     state_.value, remote.key())));
            state_.sum += mix(1, fetched);
        }
    }
    barrier();
    if (rank_ == step.word.rank) {
        const std::uint64_t total = std::uint64_t{step.additions} * (program_.ranks - 1);
        std::uint64_t sum = 0;
        for (std::uint64_t number = 0; number < total; ++number) {
            sum += mix(1, number);
        }
        require(state_.sum == sum && std::memcmp(word.data, &total, word.size) == 0,
                "no addition was lost");
        note(word);
    }
}

}  // namespace zipc::test::differential
