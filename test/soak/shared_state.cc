#include "shared_state.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>

namespace zipc::soak {

std::string name_of(Incarnation incarnation)
{
    return "worker " + std::to_string(rank_of(incarnation)) + '.' +
           std::to_string(generation_of(incarnation));
}

void SharedBlob::write(const std::vector<std::byte>& text)
{
    if (text.size() > bytes.size()) {
        throw std::length_error("an address or key is too long for the shared; set UCX_TLS");
    }
    size = text.size();
    std::copy(text.begin(), text.end(), bytes.begin());
}

std::vector<std::byte> SharedBlob::read() const
{
    return {bytes.begin(), bytes.begin() + size};
}

SharedState& shared()
{
    static void* const memory = ::mmap(nullptr, sizeof(SharedState), PROT_READ | PROT_WRITE,
                                       MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) {
        throw std::runtime_error("cannot map the shared");
    }
    return *static_cast<SharedState*>(memory);
}

void page_out_shared()
{
    ::madvise(&shared(), sizeof(SharedState), MADV_DONTNEED);
}

void fault(const std::string& what)
{
    shared().has_fault = true;
    std::array<char, 16> name{};
    ::prctl(PR_GET_NAME, name.data());
    std::fprintf(stderr, "FAULT in %s (pid %d): %s\n", name.data(), ::getpid(), what.c_str());
    ::_exit(EXIT_FAILURE);
}

void check_patience(Clock::time_point since, const char* what, Api api, Incarnation peer)
{
    if (Clock::now() - since > patience) {
        fault(std::string(name_of(api)) + ": waited in vain for " + what + ' ' + name_of(peer) +
              (shared().has_gone(peer) ? ", which has gone" : ", which incarnations"));
    }
}

}  // namespace zipc::soak
