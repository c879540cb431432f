#include "tools/doctor/doctor.h"

#include "base/ids.h"
#include "tools/common/clients.h"

#include <iomanip>
#include <sstream>

namespace zipc::tool {
namespace {

// Gives the UCX if zipc works in it.
std::optional<FoundUcx> check_ucx(const std::string& wanted, Diagnosis& diagnosis)
{
    const char* check = "ucx";
    try {
        const Installation installation;
        FoundUcx ucx = FoundUcx::find(wanted, installation);
        diagnosis.add(check, Verdict::ok,
                      "UCX " + ucx.version + " in " + ucx.libucp.parent_path().string() +
                          ", found by " + ucx.found_by);
        check = "module";
        require_module(ucx, installation);
        check_paths(ucx, installation, diagnosis);
        diagnosis.add(
            "clients", Verdict::note,
            "this tried UCX alone, and an MPI or a Python package may bring another UCX or "
            "go around it",
            "try those with 'zipc doctor mpiexec' or 'zipc doctor python'");
        return diagnosis.zipc_would_be_used() ? std::optional(std::move(ucx)) : std::nullopt;
    } catch (const std::runtime_error& error) {
        diagnosis.add_complaint(check, Verdict::failure, "", error.what(),
                                "mend that, and run 'zipc doctor' again");
        return std::nullopt;
    }
}

// False if the set-up is neither an MPI nor a Python. A prefix that holds both UCX and a Python,
// such as conda's, stands for its UCX.
bool check_clients(const std::string& setup, Diagnosis& diagnosis)
{
    const auto mpiexec = mpiexec_named_by(setup);
    const auto python = libucp_under(setup) ? std::nullopt : python_named_by(setup);
    try {
        if (mpiexec) {
            check_mpi(*mpiexec, diagnosis);
        } else if (python) {
            check_python(*python, diagnosis);
        }
    } catch (const std::runtime_error& error) {
        diagnosis.add_complaint(mpiexec ? "mpi" : "python", Verdict::failure, "", error.what(),
                                "mend that, and run 'zipc doctor' again");
    }
    return mpiexec || python;
}

}  // namespace

Diagnosis diagnose(const std::string& setup)
{
    Diagnosis diagnosis;
    const std::optional<FoundUcx> ucx =
        check_clients(setup, diagnosis) ? std::nullopt : check_ucx(setup, diagnosis);
    check_surroundings(diagnosis);
    check_gpus(ucx, diagnosis);
    return diagnosis;
}

std::string as_text(const Diagnosis& diagnosis)
{
    constexpr int verdict_width = 9;
    constexpr int check_width = 14;
    std::ostringstream text;
    text << std::left;
    for (const Finding& finding : diagnosis.findings) {
        text << std::setw(verdict_width) << verdict_names.at(raw(finding.verdict))
             << std::setw(check_width) << finding.check << finding.text << '\n';
        if (!finding.remedy.empty()) {
            text << std::string(verdict_width + check_width, ' ') << "Remedy: " << finding.remedy
                 << '\n';
        }
    }
    text << (diagnosis.zipc_would_be_used() ? "\nzipc works here.\n"
                                            : "\nzipc would NOT be used here.\n");
    return text.str();
}

}  // namespace zipc::tool
