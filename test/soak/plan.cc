#include "plan.h"

#include "support/pattern.h"

#include <utility>

namespace zipc::soak {
namespace {

using Kind = Operation::Kind;

constexpr std::size_t longest_gap = 64;
constexpr std::size_t longest_last_message = 256;

std::uint64_t outcome_of(const Operation& atomic, std::uint64_t before)
{
    switch (atomic.atomic) {
    case UCT_ATOMIC_OP_ADD:
        return before + atomic.operand;
    case UCT_ATOMIC_OP_AND:
        return before & atomic.operand;
    case UCT_ATOMIC_OP_OR:
        return before | atomic.operand;
    case UCT_ATOMIC_OP_XOR:
        return before ^ atomic.operand;
    case UCT_ATOMIC_OP_SWAP:
        return atomic.operand;
    default:
        return before == atomic.compared ? atomic.operand : before;
    }
}

}  // namespace

Plan::Plan(const Setting& setting, Random& random)
    : setting_(setting), random_(random), mirror_(setting.info.mirror.data())
{
    constexpr std::size_t most_choices = 48;
    std::atomic<std::uint64_t>& audit = setting.info.parts[setting.part].audit;
    audit = MessageHeader::of(setting.self, setting.messages_sent - 1, 0).word;  // No message's.
    for (std::size_t left = random_.size(most_choices); left != 0 && room() != 0; --left) {
        add_something();
    }
    add_barrier();
    audit = add_message(longest_last_message).word;
    add(Kind::flush);
    workspace_used += longest_gap;
}

void Plan::add_something()
{
    const std::uint64_t percent = random_.below(100);
    if (percent < 56 || (percent < 73 && !setting_.transport.has_atomics())) {
        const std::size_t size = random_.size(std::min(part_sizes[setting_.part], room()));
        add_transfer(random_.one_in(2) ? Kind::put : Kind::get, place_for(size), size);
    } else if (percent < 68) {
        add_atomic();
    } else if (percent < 73) {
        add_atomic_on_common_word();
    } else if (percent < 77) {
        add_batch();
    } else if (percent < 91) {
        add_message(std::min(setting_.transport.longest_message(), room()));
    } else if (percent < 92) {
        add_burst_of_messages();
    } else if (percent < 96) {
        add_barrier();
    } else {
        add(Kind::flush);
    }
}

void Plan::add_transfer(Kind kind, std::size_t offset, std::size_t size)
{
    Step& step = add_access(kind, offset, size);
    step.local = take_buffer(size);
    if (kind == Kind::put) {
        test::fill(step.local, random_.word());
        std::copy(step.local.begin(), step.local.end(), mirror_ + offset);
    } else {
        step.expected.assign(mirror_ + offset, mirror_ + offset + size);
    }
}

// Pieces of one size and direction, as a cache's blocks would be.
void Plan::add_batch()
{
    constexpr std::size_t most_pieces = 400;
    const std::size_t part_size = part_sizes[setting_.part];
    const std::size_t pieces = 2 + random_.size(most_pieces);
    const std::size_t size = std::max<std::size_t>(1, part_size / pieces / random_.size(16));
    const Kind kind = random_.one_in(2) ? Kind::put : Kind::get;
    const std::uint64_t style = random_.word();
    for (std::size_t piece = 0; piece < pieces && size <= room(); ++piece) {
        add_transfer(kind, start_of_part(setting_.part) + piece * (part_size / pieces), size);
        steps.back().style = style;
    }
}

void Plan::add_atomic()
{
    const std::size_t width = random_.one_in(2) ? sizeof(std::uint32_t) : sizeof(std::uint64_t);
    const std::size_t offset = place_for(width) / width * width;
    Step& step = add_access(Kind::atomic, offset, width);
    std::uint64_t before = 0;
    std::memcpy(&before, mirror_ + offset, width);
    step.width = width;
    step.atomic = static_cast<uct_atomic_op_t>(random_.below(UCT_ATOMIC_OP_LAST));
    step.operand = random_.word();
    step.compared = before ^ random_.below(2);
    if (step.atomic >= UCT_ATOMIC_OP_SWAP || random_.one_in(2)) {
        step.local = take_buffer(width, width);
        step.expected.assign(mirror_ + offset, mirror_ + offset + width);
    }
    const std::uint64_t after = outcome_of(step, before);
    std::memcpy(mirror_ + offset, &after, width);
}

void Plan::add_atomic_on_common_word()
{
    const std::uint64_t change = random_.below(256);
    Step& step = add_access(Kind::atomic, 0, common_word_size);
    step.width = common_word_size;
    step.atomic = UCT_ATOMIC_OP_XOR;
    step.operand = change << (8 * setting_.part);
    step.local = take_buffer(common_word_size, common_word_size);
    step.expected = {mirror_[setting_.part]};
    step.expected_at = setting_.part;
    mirror_[setting_.part] ^= static_cast<std::byte>(change);
}

MessageHeader Plan::add_message(std::size_t longest)
{
    const MessageHeader label =
        MessageHeader::of(setting_.self, setting_.messages_sent++, random_.size(longest));
    Step& step = add(Kind::message);
    step.local = take_buffer(sizeof(label) + label.size());
    std::memcpy(step.local.data, &label, sizeof(label));
    test::fill(step.local.slice(sizeof(label), label.size()), label.seed_for(setting_.peer));
    return label;
}

// Often more than a ring holds.
void Plan::add_burst_of_messages()
{
    constexpr std::size_t most_messages = 600;
    const std::size_t longest = random_.size(4 * KiB);
    for (std::size_t left = random_.below(most_messages); left != 0 && longest <= room(); --left) {
        add_message(longest);
    }
}

void Plan::add_barrier()
{
    const bool fences = random_.one_in(setting_.transport.keeps_order() ? 2 : 8);
    add(fences ? Kind::fence : Kind::flush);
    next_waits_ = !fences;
    touched_.clear();
}

Step& Plan::add_access(Kind kind, std::size_t offset, std::size_t size)
{
    if (!setting_.transport.keeps_order()) {
        const Range range{Address{offset}, size};
        if (std::any_of(touched_.begin(), touched_.end(),
                        [&](Range earlier) { return earlier.overlaps(range); })) {
            add_barrier();
        }
        touched_.push_back(range);
    }
    Step& step = add(kind);
    step.offset = offset;
    return step;
}

Step& Plan::add(Kind kind)
{
    Step& step = steps.emplace_back();
    step.kind = kind;
    step.window = setting_.window;
    step.region = setting_.workspace.region();
    step.style = random_.word();
    step.waits = std::exchange(next_waits_, false);
    return step;
}

Bytes Plan::take_buffer(std::size_t size, std::size_t alignment)
{
    const std::size_t start = round_up(workspace_used + random_.size(longest_gap), alignment);
    workspace_used = start + size;
    return setting_.workspace.bytes().slice(start, size);
}

// The longest buffer that leaves enough for the plan's end.
std::size_t Plan::room() const
{
    constexpr std::size_t reserve = longest_last_message + 8 * longest_gap;
    return workspace_size - std::min(workspace_size, workspace_used + reserve);
}

// Half of the accesses crowd at the part's start, where they meet each other.
std::size_t Plan::place_for(std::size_t size)
{
    const std::size_t places = part_sizes[setting_.part] - size + 1;
    return start_of_part(setting_.part) +
           (random_.one_in(2) ? random_.below(places) : random_.size(places) - 1);
}

}  // namespace zipc::soak
