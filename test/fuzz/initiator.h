#pragma once

#include "fuzz/input.h"
#include "fuzz/subject.h"

namespace zipc::fuzz {

// Null if the subject refuses the key. Offsets into it are addresses.
std::unique_ptr<test::UctRemote> try_unpack(Subject& subject, uct_ep_h ep, const PackedKey& key);

// The subject's puts, gets and atomics, none of which waits for the owner. Each has a buffer of its
// exact size, which AddressSanitizer guards.
class Operations {
public:
    // The status is that of its call, and then of its completion.
    struct Operation : uct_completion_t {
        Range access;
        test::Blob buffer;
        int calls_due;
    };

    Operations() = default;
    Operations(const Operations&) = delete;
    Operations& operator=(const Operations&) = delete;
    ~Operations();  // Only once all have ended.

    // Starts an operation of any kind on all or the first part of the range, which is not empty.
    const Operation& start(const test::UctRemote& remote, Range range, Input& input);

    [[nodiscard]] bool have_ended() const;

private:
    std::list<Operation> operations_;
};

// Some bytes of the range.
Range part_of(Range range, Input& input);

}  // namespace zipc::fuzz
