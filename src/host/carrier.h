#pragma once

#include "copy/loops.h"
#include "copy/pieces.h"
#include "host/peer_mapping.h"

namespace zipc::host {

// Copies parts of a transfer between this process and another: through a mapping if there is one
// and its pages can be had, or else through the kernel. Several threads may use it at once.
class Carrier {
public:
    // The initiator's buffers are its own business. The owner's windows may be unmapped or
    // protected, though one that zipc allocated only by a mistake that hits all of it.
    enum class Here { trusted, allocated, doubtful };

    Carrier(Direction direction, Pieces pieces, const Owner& other, PeerMapping* mapping,
            CopyFunction loop, Here here) noexcept
        : direction_(direction),
          pieces_(pieces),
          other_(other),
          mapping_(mapping),
          loop_(loop),
          here_(here)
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
    const Owner& other_;
    PeerMapping* const mapping_;
    const CopyFunction loop_;
    const Here here_;
    std::atomic<int> fault_{0};
    std::atomic<unsigned> kernel_calls_{0};
    std::atomic<std::size_t> kernel_bytes_{0};
};

}  // namespace zipc::host
