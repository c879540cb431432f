#pragma once

#include "base/bytes.h"

#include <chrono>

// The thresholds and time constants by which the host transport chooses what to do, other than
// settings. None affects which bytes arrive.

namespace zipc::host::tuning {

using namespace std::chrono_literals;

// Paths

// Up to here, two copies by way of a polling target take less time than the kernel's one.
constexpr std::size_t max_served_get = 8 * KiB;
constexpr std::size_t max_served_put = 32 * KiB;

// More than this in one batch is faster through the kernel, in one system call.
constexpr std::size_t max_served_batch = 32 * KiB;

// A long served transfer goes in requests of this size, so that both sides copy at once.
constexpr std::size_t served_chunk = 16 * KiB;
constexpr std::size_t pulled_chunk = 256 * KiB;

// A long transfer is pipelined only to a target that has polled this recently. If no response comes
// for the second time here, the rest goes through the kernel, and so does all for a pause.
constexpr auto polled_recently = 10ms;
constexpr auto pipeline_stall = 100us;
constexpr std::size_t max_far_pipeline = 8 * MiB;  // The kernel is faster beyond it.
constexpr auto min_pipeline_pause = 1ms;
constexpr unsigned max_pause_doublings = 10;

// So many of a worker's request rings may turn to their wide area, once they have carried as much.
constexpr unsigned max_wide_request_rings = 4;

// A registered window is examined once its uses weigh this much, with each call as 16 KiB.
constexpr std::size_t weight_of_a_call = 16 * KiB;
constexpr std::size_t worth_an_inquiry = 16 * weight_of_a_call;
constexpr auto pause_after_failed_mapping = 1s;

// Distance between cores

// The time that a load takes if the other core has written the line.
constexpr auto max_near_load = 60ns;
constexpr auto min_far_load = 100ns;
constexpr std::size_t bytes_between_distance_looks = 256 * KiB;

// From here a copy into a far peer's ring is faster with streaming stores, which need not wait for
// the peer's cache to give up each line.
constexpr std::size_t min_streamed_copy = 3 * KiB;

// Batches

// Long enough for two cores to share well, and short enough to leave a posting call promptly.
constexpr std::size_t max_batch_length = 16 * MiB;

// On the mapped path, smaller pieces are copied in less time than it takes to queue them.
constexpr std::size_t min_mapped_piece = 16 * KiB;
constexpr std::size_t min_mapped_piece_past_the_cache = 2 * KiB;

// Copies that the target shares

constexpr std::size_t min_shared_copy = 256 * KiB;

// A target that starts to poll in the middle of a copy this long is still of use.
constexpr std::size_t always_offered = 8 * MiB;

// When two far peers get from each other at once, each writes its own bytes for the other instead.
// One that expects this waits so long for the other's offer.
constexpr std::size_t min_swapped_copy = 32 * KiB;
constexpr auto poll_for_swap = 4us;

// Small parts let both sides end together, and large ones save system calls.
constexpr std::size_t min_shared_part = 64 * KiB;
constexpr std::size_t max_shared_part = 256 * KiB;

// Work for peers

// One progress copies about this much for all peers together. A request counts as at least 16 KiB.
constexpr std::size_t bytes_per_progress = 512 * KiB;
constexpr std::size_t min_request_weight = 16 * KiB;

// The target polls this long for the next request, to reuse its check that the page is accessible.
constexpr auto poll_for_next_request = 1500ns;
constexpr auto max_poll_for_requests = 15us;

// The service thread likewise, to save the next wakeup. Its time is taken from the application.
constexpr auto service_poll_for_next_request = 5us;
constexpr auto max_service_poll = 80us;

// The response of a polling target comes sooner than UCP could get ready to wait for it.
constexpr auto poll_for_response = 2us;
constexpr unsigned max_polls_skipped = 127;

// A short get that must be served has to end in its call. It is refused after the first time
// here, which doubles with each refusal in a row up to the second.
constexpr auto min_poll_for_short_get = 200us;
constexpr auto max_poll_for_short_get = 25ms;

// Heartbeat

// Shorter than waking the service thread is worth, and longer than a slow loop takes for a beat.
constexpr auto heartbeat_lasts = 50us;

// Each change of the heartbeat costs every initiator a cache miss.
constexpr auto heartbeat_period = heartbeat_lasts / 4;

// A polling worker that shares its core is back within about one time slice.
constexpr auto time_slice = 4ms;
constexpr auto core_counts_as_shared_for = 20ms;

// Polling

// Senders on other connections ring the doorbell, so that an empty progress stays cheap.
constexpr std::size_t max_polled_connections = 8;
constexpr auto idle_before_unmarking = 2ms;

// A sender takes no fence, so it may miss that its connection is no longer marked as polled. What
// it has stored is visible long before this time has passed.
constexpr auto unmarking_grace = 1ms;

// Nothing announces a response, or room in a ring. A worker that waits for one sleeps for a quarter
// of the time that it has waited so far, within these limits.
constexpr auto min_sleep = 10us;
constexpr auto max_sleep = 50ms;

// Message rings

// The part of a ring's bulk area that is in use. An idle connection has the first. A busy one gets
// from the second up to the third, and more only while its receiver lags. A ring that is
// twice the L2 cache is the fastest: the receiver has let go of each line before it is written
// again.
constexpr std::size_t idle_ring_window = 6 * KiB;
constexpr std::size_t min_busy_ring_window = 64 * KiB;
constexpr std::size_t usual_ring_window = 1 * MiB;

// From here each message starts on a page of its own. Otherwise the receiver's prefetcher would run
// on into the lines of the next, and the sender would have to take them back.
constexpr std::size_t min_window_for_gaps = 512 * KiB;

// For all busy rings of one worker, which is enough for 32 of them.
constexpr std::size_t ring_budget = 3 * MiB;
constexpr auto ring_budget_review_period = 100ms;

// What UCP is told, in seconds and bytes per second; see "Estimates" in docs/capabilities.md.
namespace cost {

constexpr double call = 8e-9;
constexpr double latency = 75e-9;
constexpr double ring_rate = 16e9;

// A message that UCP packs is copied once more on its way to a far peer.
constexpr double packing = 44e-9;
constexpr double packed_ring_rate = 14e9;

// A lone transfer with a key of its own, as in a rendezvous, and its rate while the target helps.
constexpr double kernel_transfer = 5.3e-6;
constexpr double kernel_rate = 13e9;

// The same from the shared heap, with bytes that a far core has just written.
constexpr double mapped_transfer = 4.5e-6;
constexpr double mapped_rate = 30e9;

// What a zero-copy get pays for ending from progress.
constexpr double completion = 350e-9;

// These two alone are not measured costs. UCP cannot know that zero-copy puts are batched, which
// makes many of them faster than short ones from about 3 KiB. Alone they win from about 24 KiB. UCP
// leaves the latency out if the caller says that more are coming, as NIXL does.
constexpr double short_put_rate = 3 * KiB / kernel_transfer;
constexpr double lone_put_latency = 24 * KiB / short_put_rate - kernel_transfer;

}  // namespace cost

}  // namespace zipc::host::tuning
