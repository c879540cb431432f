#include "tools/launch/mpi.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

namespace zipc::tool {
namespace {

struct Setting {
    Variable wanted;
    std::vector<std::string> other_names;  // Under which the user may have set it.
};

std::vector<Setting> openmpi_settings()
{
    return {
        {{"OMPI_MCA_pml", "ucx"}, {}},
        // Release 4.1 has MPI_Win_allocate_shared only in sm, which would otherwise also take
        // every allocated window.
        {{"OMPI_MCA_osc", "ucx,sm"}, {}},
        {{"OMPI_MCA_osc_ucx_priority", "101"}, {}},
        // Open MPI turns UCX down unless it finds InfiniBand or a GPU.
        {{"OMPI_MCA_opal_common_ucx_tls", "any"}, {"OMPI_MCA_pml_ucx_tls", "OMPI_MCA_osc_ucx_tls"}},
        {{"OMPI_MCA_opal_common_ucx_devices", "any"},
         {"OMPI_MCA_pml_ucx_devices", "OMPI_MCA_osc_ucx_devices"}}};
}

std::vector<Setting> mpich_settings()
{
    return {{{"MPIR_CVAR_CH4_NETMOD", "ucx"}, {"MPICH_CH4_NETMOD", "MPIR_PARAM_CH4_NETMOD"}},
            // Otherwise MPICH's own shared memory carries everything on one host.
            {{"MPIR_CVAR_NOLOCAL", "1"},
             {"MPICH_NOLOCAL", "MPIR_PARAM_NOLOCAL", "MPIR_CVAR_NO_LOCAL", "MPICH_NO_LOCAL",
              "MPIR_PARAM_NO_LOCAL"}}};
}

// An empty value counts: to Open MPI it means "any component".
bool is_set(const std::string& name)
{
    return std::getenv(name.c_str()) != nullptr;
}

}  // namespace

std::optional<Mpi> mpi_named(std::string_view name)
{
    std::string lower(name);
    std::transform(lower.begin(), lower.end(), lower.begin(),
                   [](unsigned char letter) { return std::tolower(letter); });
    if (lower == "openmpi") {
        return Mpi::openmpi;
    }
    return lower == "mpich" ? std::optional(Mpi::mpich) : std::nullopt;
}

std::vector<Variable> mpi_environment(Mpi mpi)
{
    std::vector<Variable> variables;
    for (const Setting& setting : mpi == Mpi::openmpi ? openmpi_settings() : mpich_settings()) {
        if (!is_set(setting.wanted.name) &&
            std::none_of(setting.other_names.begin(), setting.other_names.end(), is_set)) {
            variables.push_back(setting.wanted);
        }
    }
    return variables;
}

}  // namespace zipc::tool
