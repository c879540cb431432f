// zipc is built with no MPI, so this calls each of the two families by its stable ABI.

#include "tools/trial/mpi_trial.h"

#include "base/bytes.h"
#include "tools/common/child.h"
#include "tools/common/library.h"

#include <unistd.h>

#include <array>
#include <iostream>
#include <numeric>

namespace zipc::tool {
namespace {

struct OpenMpiObject;

std::vector<std::uint32_t> message_of(int rank)
{
    std::vector<std::uint32_t> words(MiB / sizeof(std::uint32_t));
    std::iota(words.begin(), words.end(), (rank + 1) << 24);
    return words;
}

template <typename Handle>
void swap_messages(const Library& mpi, Handle world, Handle byte)
{
    using Status = std::array<std::uint64_t, 8>;
    int rank = 0;
    int size = 0;
    mpi.find<int(int*, char***)>("MPI_Init")(nullptr, nullptr);
    mpi.find<int(Handle, int*)>("MPI_Comm_rank")(world, &rank);
    mpi.find<int(Handle, int*)>("MPI_Comm_size")(world, &size);
    if (size != 2) {
        throw std::runtime_error(
            "the launcher and the MPI library do not belong together; name the mpiexec in that "
            "MPI's own prefix");
    }
    std::vector<std::uint32_t> words = message_of(rank);
    Status status{};
    mpi.find<int(std::uint32_t*, int, Handle, int, int, int, int, Handle, Status*)>(
        "MPI_Sendrecv_replace")(words.data(), MiB, byte, 1 - rank, 0, 1 - rank, 0, world, &status);
    mpi.find<int()>("MPI_Finalize")();
    if (words != message_of(1 - rank)) {
        throw std::runtime_error("a message arrived with wrong bytes; report this fault");
    }
    std::cout << finding_tag + "right\n" << std::flush;
}

}  // namespace

void conduct_mpi_trial(const std::string& libmpi)
{
    ::alarm(50);  // A rank must not outlive the doctor's patience.
    const Library mpi(libmpi, RTLD_LAZY | RTLD_GLOBAL);
    if (::dlsym(mpi.handle(), "ompi_mpi_comm_world") != nullptr) {
        swap_messages(mpi, mpi.find<OpenMpiObject>("ompi_mpi_comm_world"),
                      mpi.find<OpenMpiObject>("ompi_mpi_byte"));
    } else {
        constexpr int mpich_comm_world = 0x44000000;
        constexpr int mpich_byte = 0x4c00010d;
        swap_messages(mpi, mpich_comm_world, mpich_byte);
    }
}

}  // namespace zipc::tool
