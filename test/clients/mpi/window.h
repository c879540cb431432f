#pragma once

#include "base/bytes.h"

#include <mpi.h>

#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

// For programs that know only MPI. Its errors end the job, so no call's result needs checking.

namespace zipc::mpi {

inline int own_rank()
{
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

inline int rank_count()
{
    int count = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &count);
    return count;
}

inline void barrier()
{
    MPI_Barrier(MPI_COMM_WORLD);
}

inline void require(bool condition, const std::string& what)
{
    if (!condition) {
        throw std::runtime_error("not true: " + what);
    }
}

// Runs a rank's body on the program's arguments. An exception ends the job.
template <typename Body>
int run_rank(int count, char** words, const Body& body)
{
    MPI_Init(&count, &words);
    try {
        body(std::vector<std::string>(words + 1, words + count));
    } catch (const std::exception& error) {
        std::cerr << "rank " << own_rank() << ": " << error.what() << std::endl;
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return MPI_Finalize();
}

enum class Flavor { created, allocated, dynamic };

inline Flavor flavor_named(const std::string& name)
{
    require(name == "created" || name == "allocated" || name == "dynamic", name + " is a flavor");
    if (name == "dynamic") {
        return Flavor::dynamic;
    }
    return name == "created" ? Flavor::created : Flavor::allocated;
}

// The base of a window of size zero, where the program chooses it.
enum class EmptyBase { null, real };

// A window of bytes over all ranks.
class Window {
public:
    Window(Flavor flavor, std::size_t size, EmptyBase empty_base = EmptyBase::null)
        : flavor_(flavor),
          heap_(flavor == Flavor::allocated ? 0 : size + 1),
          bytes_{size == 0 && empty_base == EmptyBase::null ? nullptr : heap_.data(), size},
          origins_(rank_count())
    {
        const auto length = static_cast<MPI_Aint>(size);
        MPI_Aint origin = 0;
        switch (flavor) {
        case Flavor::created:
            MPI_Win_create(bytes_.data, length, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &handle_);
            break;
        case Flavor::allocated:
            MPI_Win_allocate(length, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &bytes_.data, &handle_);
            break;
        case Flavor::dynamic:
            MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &handle_);
            // An empty dynamic window is one with nothing attached.
            if (size != 0) {
                MPI_Win_attach(handle_, bytes_.data, length);
                MPI_Get_address(bytes_.data, &origin);
            }
            break;
        }
        MPI_Allgather(&origin, 1, MPI_AINT, origins_.data(), 1, MPI_AINT, MPI_COMM_WORLD);
    }
    Window(const Window&) = delete;
    Window& operator=(const Window&) = delete;
    ~Window()
    {
        if (std::uncaught_exceptions() != 0) {
            return;  // The other ranks would never join in.
        }
        barrier();
        if (flavor_ == Flavor::dynamic && bytes_.size != 0) {
            MPI_Win_detach(handle_, bytes_.data);
        }
        MPI_Win_free(&handle_);
    }

    [[nodiscard]] MPI_Win handle() const { return handle_; }
    [[nodiscard]] Bytes bytes() const { return bytes_; }
    [[nodiscard]] bool has_address_on(int rank) const
    {
        return flavor_ != Flavor::dynamic || origins_[rank] != 0;
    }
    [[nodiscard]] MPI_Aint place(int rank, std::size_t offset) const
    {
        return origins_[rank] + static_cast<MPI_Aint>(offset);
    }

    void put(Bytes from, int rank, std::size_t offset) const
    {
        const int count = static_cast<int>(from.size);
        MPI_Put(from.data, count, MPI_BYTE, rank, place(rank, offset), count, MPI_BYTE, handle_);
    }

    void get(Bytes to, int rank, std::size_t offset) const
    {
        const int count = static_cast<int>(to.size);
        MPI_Get(to.data, count, MPI_BYTE, rank, place(rank, offset), count, MPI_BYTE, handle_);
    }

    // Lets every rank use its own bytes directly, between two epochs.
    template <typename Use>
    void use_locally(const Use& use) const
    {
        barrier();
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, own_rank(), 0, handle_);
        use();
        MPI_Win_unlock(own_rank(), handle_);
        barrier();
    }

private:
    Flavor flavor_;
    std::vector<std::byte> heap_;
    Bytes bytes_;
    std::vector<MPI_Aint> origins_;
    MPI_Win handle_ = MPI_WIN_NULL;
};

}  // namespace zipc::mpi
