// Draws a comparison: bandwidth above latency, get beside put.

#include "base/ids.h"
#include "tools/bench/bench.h"
#include "tools/common/units.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <sstream>

namespace zipc::tool {
namespace {

constexpr double picture_width = 920;
constexpr double picture_height = 640;
constexpr double panel_width = 360;
constexpr double panel_height = 200;

// They differ in lightness and dashes too.
constexpr std::array pens{R"(stroke="#0b63c5" stroke-width="3")",
                          R"(stroke="#d9730d" stroke-width="2" stroke-dasharray="7 3")",
                          R"(stroke="#555" stroke-width="2" stroke-dasharray="2 3")"};
constexpr const char* grid_pen = R"(stroke="#ddd")";

struct Point {
    double x;
    double y;
};

class Canvas {
public:
    Canvas()
    {
        svg_ << std::fixed << std::setprecision(1)
             << R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 )" << picture_width << ' '
             << picture_height << R"(" font-family="sans-serif" font-size="12" fill="#222">)"
             << '\n'
             << R"(<rect width="100%" height="100%" fill="#fff"/>)" << '\n';
    }

    void line(const std::vector<Point>& points, const char* pen)
    {
        svg_ << R"(<polyline fill="none" stroke-linejoin="round" )" << pen << R"( points=")";
        for (const Point point : points) {
            svg_ << point.x << ',' << point.y << ' ';
        }
        svg_ << "\"/>\n";
    }

    void text(Point at, const std::string& words, const char* style = "")
    {
        svg_ << R"(<text x=")" << at.x << R"(" y=")" << at.y << "\" " << style << '>';
        for (const char letter : words) {
            svg_ << (letter == '<' ? "&lt;" : letter == '&' ? "&amp;" : std::string(1, letter));
        }
        svg_ << "</text>\n";
    }

    std::string finish() { return svg_.str() + "</svg>\n"; }

private:
    std::ostringstream svg_;
};

struct Axis {
    // From 0 at the first tick to 1 at the last.
    [[nodiscard]] double share(double value) const
    {
        return is_logarithmic
                   ? std::log(value / ticks.front()) / std::log(ticks.back() / ticks.front())
                   : value / ticks.back();
    }

    double Timing::*figure;
    const char* title;
    std::string (*label)(double);
    bool is_logarithmic;
    std::vector<double> ticks;
};

// Both operations share it, so that their panels can be compared.
Axis fitted(Axis axis, const Comparison& comparison)
{
    double least = HUGE_VAL;
    double most = 0;
    for (const auto& contender : comparison.contenders) {
        for (const Timing& timing : contender.timings) {
            least = std::min(least, timing.*axis.figure);
            most = std::max(most, timing.*axis.figure);
        }
    }
    const auto power_below = [](double value) {
        return std::pow(10, std::floor(std::log10(value)));
    };
    const double power = power_below(most);
    const double step = most > 5 * power ? 2 * power : most > 2 * power ? power : power / 2;
    axis.ticks = {axis.is_logarithmic ? power_below(least) : 0};
    while (axis.ticks.back() <= most) {
        axis.ticks.push_back(axis.is_logarithmic ? axis.ticks.back() * 10
                                                 : axis.ticks.back() + step);
    }
    return axis;
}

void draw_panel(Canvas& canvas, Point corner, const Comparison& comparison, Operation operation,
                const Axis& axis)
{
    const std::vector<Timing>& sizes = comparison.contenders.front().timings;
    const auto first = static_cast<double>(sizes.front().size);
    const auto last = static_cast<double>(sizes.back().size);
    const auto x_of = [&](double size) {
        return corner.x + panel_width * std::log(size / first) / std::log(last / first);
    };
    const auto y_of = [&](double value) {
        return corner.y + panel_height * (1 - axis.share(value));
    };

    canvas.text({corner.x, corner.y - 12},
                std::string(operation_names.at(raw(operation))) + ": " + axis.title,
                R"(font-size="14" font-weight="bold")");
    for (const double tick : axis.ticks) {
        canvas.line({{corner.x, y_of(tick)}, {corner.x + panel_width, y_of(tick)}}, grid_pen);
        canvas.text({corner.x - 6, y_of(tick) + 4}, tick == 0 ? "0" : axis.label(tick * (1 + 1e-9)),
                    R"(text-anchor="end")");
    }
    for (std::size_t size = sizes.front().size; size <= sizes.back().size; size *= 16) {
        const double x = x_of(static_cast<double>(size));
        canvas.line({{x, corner.y}, {x, corner.y + panel_height}}, grid_pen);
        canvas.text({x, corner.y + panel_height + 18}, as_size(static_cast<double>(size)),
                    R"(text-anchor="middle")");
    }
    for (std::size_t index = comparison.contenders.size(); index-- > 0;) {
        std::vector<Point> points;
        for (const Timing& timing : comparison.contenders[index].timings) {
            if (timing.operation == operation) {
                points.push_back(
                    {x_of(static_cast<double>(timing.size)), y_of(timing.*axis.figure)});
            }
        }
        canvas.line(points, pens.at(index));
    }
}

}  // namespace

std::string as_svg(const Comparison& comparison)
{
    constexpr double left = 80;
    Canvas canvas;
    Point key{left, 26};
    for (std::size_t index = 0; index < comparison.contenders.size(); ++index, key.x += 240) {
        canvas.line({key, {key.x + 36, key.y}}, pens.at(index));
        canvas.text({key.x + 44, key.y + 5}, "UCX_TLS=" + comparison.contenders[index].transports,
                    R"(font-size="14")");
    }
    const std::array axes{
        fitted({&Timing::bytes_per_second, "bandwidth (higher is better)", as_rate, false, {}},
               comparison),
        fitted(
            {&Timing::latency_seconds, "latency with a flush (lower is better)", as_time, true, {}},
            comparison)};
    double top = 84;
    for (const Axis& axis : axes) {
        draw_panel(canvas, {left, top}, comparison, Operation::get, axis);
        draw_panel(canvas, {left + picture_width / 2 - 10, top}, comparison, Operation::put, axis);
        top += panel_height + 80;
    }
    canvas.text({left, picture_height - 20}, comparison.conditions, R"(fill="#555")");
    return canvas.finish();
}

}  // namespace zipc::tool
