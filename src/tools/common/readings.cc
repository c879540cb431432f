#include "tools/common/readings.h"

#include <nlohmann/json.hpp>

namespace zipc::tool {

Readings parse_report(const std::string& text)
{
    return {nlohmann::json::parse(text).get<decltype(Readings::by_name)>()};
}

}  // namespace zipc::tool
