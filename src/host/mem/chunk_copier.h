#pragma once

#include "copy/loops.h"
#include "copy/pieces.h"
#include "host/mem/peer_mapping.h"

namespace zipc::host {

// Copies parts of a transfer between this process and another: through a mapping if there is one
// and its pages can be had, or else through the kernel. Several threads may use it at once.
class ChunkCopier {
public:
    // How much of each local piece must be shown accessible before it is touched. An initiator
    // trusts its own buffers. A target's window may have been unmapped or protected; if zipc
    // allocated it, that is taken to hold for all of it or none.
    enum class LocalCheck { none, first_byte, whole };

    ChunkCopier(Direction direction, Pieces pieces, const Peer& other, PeerMapping* mapping,
                CopyFunction loop, LocalCheck check) noexcept
        : direction_(direction),
          pieces_(pieces),
          other_(other),
          mapping_(mapping),
          loop_(loop),
          check_(check)
    {
    }

    void operator()(Part part) noexcept;

    // 0, or the errno that stopped some part.
    [[nodiscard]] int fault() const noexcept { return fault_; }
    [[nodiscard]] std::size_t kernel_bytes() const noexcept { return kernel_bytes_; }
    [[nodiscard]] unsigned kernel_calls() const noexcept { return kernel_calls_; }

private:
    [[nodiscard]] bool through_mapping(Part part) const noexcept;
    [[nodiscard]] bool through_mapping(const Piece& piece) const noexcept;
    [[nodiscard]] int through_kernel(Part part) noexcept;

    const Direction direction_;
    const Pieces pieces_;
    const Peer& other_;
    PeerMapping* const mapping_;
    const CopyFunction loop_;
    const LocalCheck check_;
    std::atomic<int> fault_{0};
    std::atomic<unsigned> kernel_calls_{0};
    std::atomic<std::size_t> kernel_bytes_{0};
};

}  // namespace zipc::host
