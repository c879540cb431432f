#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

namespace zipc::tool {

enum class Verdict : unsigned {
    ok,
    note,     // Worth knowing, and no fault.
    warning,  // zipc is used, but is slower or more limited than it could be.
    failure,  // zipc would not be used.
};
inline constexpr std::array verdict_names{"ok", "note", "warning", "failure"};

struct Finding {
    std::string check;  // Users' scripts read these names.
    Verdict verdict;
    std::string text;
    std::string remedy;
};

struct Diagnosis {
    void add(std::string check, Verdict verdict, std::string text, std::string remedy = {})
    {
        findings.push_back({std::move(check), verdict, std::move(text), std::move(remedy)});
    }

    // zipc's own complaints read "cause; remedy". For any other, there is `usual_remedy`.
    void add_complaint(std::string check, Verdict verdict, const std::string& opening,
                       const std::string& complaint, std::string usual_remedy)
    {
        const std::size_t cut = complaint.rfind("; ");
        add(std::move(check), verdict, opening + complaint.substr(0, cut),
            cut == std::string::npos ? std::move(usual_remedy) : complaint.substr(cut + 2));
    }

    [[nodiscard]] bool zipc_would_be_used() const
    {
        return std::none_of(findings.begin(), findings.end(), [](const Finding& finding) {
            return finding.verdict == Verdict::failure;
        });
    }

    std::vector<Finding> findings;
};

}  // namespace zipc::tool
