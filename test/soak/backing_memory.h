#pragma once

#include "transport.h"

namespace zipc::soak {

// Zeroed memory of one kind.
class BackingMemory {
public:
    BackingMemory(Transport& transport, Memory memory, std::size_t size);
    BackingMemory(const BackingMemory&) = delete;
    BackingMemory& operator=(const BackingMemory&) = delete;
    ~BackingMemory();

    [[nodiscard]] Bytes bytes() const { return bytes_; }

    // Null unless UCX allocated the memory, or it has been offered.
    [[nodiscard]] const Region* region() const { return region_.get(); }
    [[nodiscard]] Offer offer();

private:
    Transport& transport_;
    const Memory memory_;
    int file_ = -1;
    Bytes bytes_;
    std::unique_ptr<Region> region_;
};

// Says where two ranges of one size differ, or nothing.
std::string difference(Bytes found, const std::byte* expected);

}  // namespace zipc::soak
