#pragma once

#include "differential/region.h"
#include "differential/shared_state.h"

namespace zipc::test::differential {

// Thrown in the other ranks when one has failed.
struct Abandoned {};

// One rank of a run. Every rank performs every step, if only to make progress and meet the others.
// A result that the API does not allow throws.
class Process {
public:
    Process(const Program& program, Rank rank, SharedState& shared);
    Process(const Process&) = delete;
    Process& operator=(const Process&) = delete;
    ~Process();

    // Gives the digest of this rank's results.
    std::uint64_t perform(const Step& step);

private:
    // A message that is on its way to the handler of active messages.
    struct Arrival {
        Bytes to;
        std::optional<ucs_status_ptr_t> request;
    };

    void perform(const Message& step);
    void perform(const CancelledReceive& step);
    void perform(const OneSided& step);
    void perform(const Contention& step);
    void perform(const ForcedClose& step);
    void perform(const Reallocation& step);
    void perform(const Remapping& step);
    void perform(const Fork& step);

    ucs_status_ptr_t send(const Message& step, Bytes from, ucp_mem_h handle);
    ucs_status_ptr_t receive(const Message& step, Bytes to, ucp_mem_h handle);
    void access(const OneSided& step);
    void close_during_message(const ForcedClose& step, const UcpSession& session, ucp_ep_h ep);
    void end_child();

    void progress_until(const std::function<bool()>& done);
    ucs_status_t finish(ucs_status_ptr_t request);
    void barrier();
    void require(bool condition, const char* what) const;
    void note(Bytes bytes);
    [[nodiscard]] Region& region(Place place) { return *regions_.at(place.region); }
    [[nodiscard]] Bytes bytes(Place place, std::size_t length)
    {
        return region(place).bytes().slice(place.offset, length);
    }

    const Program& program_;
    const Rank rank_;
    SharedState& state_;
    UcpSession session_;
    ucp_worker_h other_worker_ = nullptr;
    std::vector<ucp_ep_h> endpoints_;
    std::array<std::optional<Region>, regions_per_rank> regions_;
    std::array<ucp_dt_iov_t, 2> scattered_{};
    Arrival arrival_;
    std::uint64_t barriers_ = 0;
    std::uint64_t seed_ = 0;  // Of the next bytes, and the next tag. All ranks count alike.
    std::uint64_t digest_ = 0;
    pid_t child_ = 0;
};

// A hash of the bytes.
std::uint64_t digest_of(Bytes bytes);

}  // namespace zipc::test::differential
