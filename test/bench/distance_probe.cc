// The probe for the distance between cores, as a library that the Python programs load.

#include "tools/common/core_distance.h"

using zipc::tool::DistanceProbe;

extern "C" [[gnu::visibility("default")]] zipc::tool::CoreDistance measure_core_distance(
    DistanceProbe* probe, DistanceProbe::Side side)
{
    return probe->measure(side);
}
