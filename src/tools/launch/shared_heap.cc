#include "tools/launch/shared_heap.h"

#include <elf.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <sstream>

namespace zipc::tool {
namespace {

namespace fs = std::filesystem;

bool gains_privileges(const fs::path& program)
{
    struct stat facts {};
    ::stat(program.c_str(), &facts);
    return ((facts.st_mode & S_ISUID) != 0 && facts.st_uid != ::getuid()) ||
           ((facts.st_mode & S_ISGID) != 0 && facts.st_gid != ::getgid()) ||
           (::getuid() != 0 && ::getxattr(program.c_str(), "security.capability", nullptr, 0) > 0);
}

template <typename T>
bool read_at(std::istream& file, std::size_t offset, T& value)
{
    return static_cast<bool>(file.seekg(static_cast<std::streamoff>(offset))
                                 .read(reinterpret_cast<char*>(&value), sizeof(value)));
}

bool names_a_loader(std::istream& file, const Elf64_Ehdr& header)
{
    Elf64_Phdr entry{};
    for (std::size_t index = 0; index < header.e_phnum; ++index) {
        if (read_at(file, header.e_phoff + index * header.e_phentsize, entry) &&
            entry.p_type == PT_INTERP) {
            return true;
        }
    }
    return false;
}

}  // namespace

// It goes ahead of any other allocator, to which it leaves the small blocks. A sanitizer's runtime
// insists on the first place.
void preload_shared_heap(std::vector<Variable>& variables, const Installation& installation)
{
    std::string& list = variable_in(variables, "LD_PRELOAD").value;
    std::replace(list.begin(), list.end(), ' ', ':');
    std::istringstream entries(list);
    std::string successor;
    while (std::getline(entries, successor, ':') &&
           (successor.empty() || successor.find("san.so") != std::string::npos ||
            successor.find("libclang_rt.") != std::string::npos)) {
        successor.clear();
    }
    add_preload(variables, installation.shared_heap(), successor);

    // Blocking sends are copied twice up to this size, whatever a transport's estimates say.
    if (constexpr const char* name = "UCX_RNDV_SEND_NBR_THRESH"; current_value(name).empty()) {
        variables.push_back({name, "64k"});
    }
}

std::string obstacle_to_preloading(const std::string& program)
{
    const fs::path path = find_program(program).value_or("");
    std::ifstream file(path, std::ios::binary);
    Elf64_Ehdr header{};
    if (!read_at(file, 0, header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
        return "";
    }
    if (header.e_ident[EI_CLASS] != ELFCLASS64) {
        return "it is a 32-bit program; build it for 64 bits";
    }
    if (gains_privileges(path)) {
        return "it gains privileges as it starts; run a copy without them";
    }
    return names_a_loader(file, header) ? "" : "it is linked statically; link it dynamically";
}

}  // namespace zipc::tool
