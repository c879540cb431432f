#include "board.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>

namespace zipc::soak {

std::string name_of(Life life)
{
    return "worker " + std::to_string(seat_of(life)) + '.' + std::to_string(generation_of(life));
}

void Note::write(const std::vector<std::byte>& text)
{
    if (text.size() > bytes.size()) {
        throw std::length_error("an address or key is too long for the board; set UCX_TLS");
    }
    size = text.size();
    std::copy(text.begin(), text.end(), bytes.begin());
}

std::vector<std::byte> Note::read() const
{
    return {bytes.begin(), bytes.begin() + size};
}

Board& board()
{
    static void* const memory = ::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE,
                                       MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) {
        throw std::runtime_error("cannot map the board");
    }
    return *static_cast<Board*>(memory);
}

void page_out_board()
{
    ::madvise(&board(), sizeof(Board), MADV_DONTNEED);
}

void fault(const std::string& what)
{
    board().has_fault = true;
    std::array<char, 16> name{};
    ::prctl(PR_GET_NAME, name.data());
    std::fprintf(stderr, "FAULT in %s (pid %d): %s\n", name.data(), ::getpid(), what.c_str());
    ::_exit(EXIT_FAILURE);
}

void check_patience(Clock::time_point since, const char* what, Api api, Life peer)
{
    if (Clock::now() - since > patience) {
        fault(std::string(name_of(api)) + ": waited in vain for " + what + ' ' + name_of(peer) +
              (board().has_gone(peer) ? ", which has gone" : ", which lives"));
    }
}

}  // namespace zipc::soak
