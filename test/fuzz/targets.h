#pragma once

#include "fuzz/input.h"
#include "fuzz/subject.h"

namespace zipc::fuzz {

// What UCX carries between processes.
void fuzz_keys(Subject& subject, Input& input);
void fuzz_addresses(Subject& subject, Input& input);

// What an initiator sends or writes to the subject.
void fuzz_requests(Subject& subject, Input& input);
void fuzz_ring(Subject& subject, Input& input);
void fuzz_request_ring(Subject& subject, Input& input);
void fuzz_shared_copy(Subject& subject, Input& input);

// What an owner does.
void fuzz_replies(Subject& subject, Input& input);
void fuzz_table(Subject& subject, Input& input);
void fuzz_answers(Subject& subject, Input& input);

// The bytes of a shared structure from one member up to another.
template <typename First, typename End>
Bytes bytes_between(First& first, End& end)
{
    return {reinterpret_cast<std::byte*>(&first), address_of(&end) - address_of(&first)};
}

template <typename T>
Bytes bytes_in(T& shared)
{
    return {reinterpret_cast<std::byte*>(&shared), sizeof(T)};
}

}  // namespace zipc::fuzz
