// Prints programs.

#include "base/ids.h"
#include "differential/program.h"

#include <array>
#include <sstream>

namespace zipc::test::differential {
namespace {

std::ostream& operator<<(std::ostream& out, const MemoryKind& kind)
{
    constexpr std::array allocators{"malloc", "UCX's", "UCX's at a fixed address"};
    constexpr std::array sources{"memfd",      "named shm", "unlinked shm", "System V",
                                 "tmpfs file", "hugetlbfs", "anonymous",    "private file"};
    const auto* allocator = std::get_if<Allocator>(&kind);
    return out << (allocator != nullptr ? allocators.at(raw(*allocator))
                                        : sources.at(raw(std::get<MemorySource>(kind))));
}

std::ostream& operator<<(std::ostream& out, const Place& place)
{
    return out << "rank " << place.rank << " region " << place.region << '+' << place.offset;
}

void print(std::ostream& out, const Message& step)
{
    constexpr std::array apis{"tag", "synchronous tag", "scattered tag", "active"};
    out << step.repeats << " x " << apis.at(raw(step.api)) << " message of " << step.length
        << " from " << step.from << " to " << step.to << (step.is_unexpected ? ", unexpected" : "")
        << (step.has_handles ? ", with handles" : "");
}

void print(std::ostream& out, const CancelledReceive& step)
{
    out << "message of " << step.length << " from " << step.from << " to " << step.to
        << ", cancelled after " << step.polls_before_cancelling << " polls";
}

void print(std::ostream& out, const OneSided& step)
{
    constexpr std::array verbs{"put",   "get",  "add", "fetch-and-add", "swap", "compare-and-swap",
                               "fence", "flush"};
    out << "from " << step.local << " access " << step.remote << ", whose windows end at";
    for (const std::size_t end : step.window_ends) {
        out << ' ' << end;
    }
    for (const Access& access : step.accesses) {
        out << "\n      " << verbs.at(raw(access.verb));
        if (access.verb < Access::Verb::fence) {
            out << ' ' << access.length << " at " << access.offset << " with key " << access.window;
        }
    }
}

void print(std::ostream& out, const Contention& step)
{
    out << "the others add " << step.additions << " times at " << step.word;
}

void print(std::ostream& out, const ForcedClose& step)
{
    out << "message of " << step.length << " in " << step.kind << " memory from rank "
        << step.sender << " to " << step.receiver << (step.has_handles ? ", with handles" : "")
        << "; the " << (step.sender_closes ? "sender" : "receiver") << " closes by force after "
        << step.delay.count() << " us";
}

void print(std::ostream& out, const Reallocation& step)
{
    out << "free " << step.region << " and allocate it as " << step.kind;
}

void print(std::ostream& out, const Remapping& step)
{
    constexpr std::array ways{"mmap ", "mremap ", "discard "};
    out << ways.at(raw(step.way)) << step.length << " at " << step.start;
    if (step.way != Remapping::Way::discard) {
        out << " from " << MemoryKind(step.source);
    }
}

void print(std::ostream& out, const Fork& step)
{
    out << "rank " << step.rank << " forks";
}

}  // namespace

std::string surroundings_of(const Program& program)
{
    std::ostringstream out;
    out << program.ranks << " ranks" << (program.handles_peer_failure ? ", peer-failure mode" : "")
        << (program.has_nic ? ", a NIC" : "")
        << (program.forbids_the_kernel_path ? ", no kernel path" : "")
        << (program.has_older_kernel ? ", Linux 4.18" : "")
        << (program.selects_only_zipc ? ", UCX_TLS=zipc,self" : "");
    for (const auto& [name, value] : program.settings) {
        out << ", " << name << '=' << value;
    }
    return out.str();
}

std::string to_text(const Program& program)
{
    std::ostringstream out;
    out << surroundings_of(program) << "; regions:";
    for (const MemoryKind& kind : program.first_kinds) {
        out << " [" << kind << ']';
    }
    for (std::size_t index = 0; index < program.steps.size(); ++index) {
        out << "\n  " << index << ": ";
        std::visit([&out](const auto& step) { print(out, step); }, program.steps[index]);
    }
    return out.str();
}

}  // namespace zipc::test::differential
