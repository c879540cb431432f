#include "backing_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

namespace zipc::soak {

BackingMemory::BackingMemory(Transport& transport, Memory memory, std::size_t size)
    : transport_(transport), memory_(memory)
{
    void* start = nullptr;
    if (memory == Memory::allocated) {
        region_ = transport.allocate(size);
        start = region_->bytes().data;
    } else if (memory == Memory::heap) {
        start = std::calloc(size, 1);  // It need not touch the pages.
    } else {
        file_ = ::memfd_create("soak", MFD_CLOEXEC);
        if (::ftruncate(file_, static_cast<off_t>(size)) == 0) {
            start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0);
        }
    }
    if (start == nullptr || start == MAP_FAILED) {
        fault(std::string("cannot get ") + name_of(memory) + " memory");
    }
    bytes_ = {static_cast<std::byte*>(start), size};
}

BackingMemory::~BackingMemory()
{
    region_.reset();
    if (memory_ == Memory::heap) {
        std::free(bytes_.data);
    } else if (memory_ == Memory::memfd) {
        ::munmap(bytes_.data, bytes_.size);
        ::close(file_);
    }
}

Offer BackingMemory::offer()
{
    if (region_ == nullptr) {
        region_ = transport_.expose(bytes_);
    }
    return region_->offer();
}

std::string difference(Bytes found, const std::byte* expected)
{
    if (found.size == 0 || std::memcmp(found.data, expected, found.size) == 0) {
        return "";
    }
    std::size_t count = 0;
    std::size_t first = 0;
    std::size_t last = 0;
    for (std::size_t at = 0; at < found.size; ++at) {
        if (found.data[at] != expected[at]) {
            first = count++ == 0 ? at : first;
            last = at;
        }
    }
    return std::to_string(count) + " of " + std::to_string(found.size) + " bytes are wrong, from " +
           std::to_string(first) + " to " + std::to_string(last);
}

}  // namespace zipc::soak
