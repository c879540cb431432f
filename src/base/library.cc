#include "base/library.h"

#include <link.h>

namespace zipc {

bool file_name_starts_with(const std::filesystem::path& file, const char* start)
{
    return file.filename().string().rfind(start, 0) == 0;
}

std::vector<std::filesystem::path> loaded_libraries(const char* name_start)
{
    std::vector<const char*> all;
    ::dl_iterate_phdr(
        [](dl_phdr_info* object, std::size_t, void* names) {
            static_cast<decltype(all)*>(names)->push_back(object->dlpi_name);
            return 0;
        },
        &all);
    std::vector<std::filesystem::path> files;
    for (const char* file : all) {
        if (file_name_starts_with(file, name_start)) {
            files.emplace_back(file);
        }
    }
    return files;
}

}  // namespace zipc
