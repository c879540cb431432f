#include "tools/doctor/doctor.h"

#include "base/ids.h"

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
        return diagnosis.zipc_would_be_used() ? std::optional(std::move(ucx)) : std::nullopt;
    } catch (const std::runtime_error& error) {
        diagnosis.add_complaint(check, Verdict::failure, "", error.what(),
                                "mend that, and run 'zipc doctor' again");
        return std::nullopt;
    }
}

}  // namespace

Diagnosis diagnose(const std::string& wanted_ucx)
{
    Diagnosis diagnosis;
    const std::optional<FoundUcx> ucx = check_ucx(wanted_ucx, diagnosis);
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
