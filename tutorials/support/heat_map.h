#pragma once

#include <cmath>
#include <fstream>
#include <string>
#include <vector>

#include "book.h"

namespace book {

/// A quantity's name, and its values at the two ends of an axis.
struct Extent {
  std::string name;
  double low;
  double high;

  std::string tick(double share) const { return fmt::format("{:g}", std::lerp(low, high, share)); }
};

/// From white at 0 to dark blue at 1.
inline std::string shade(double share) {
  const auto channel = [&](double darkest) { return std::lround(std::lerp(255, darkest, share)); };
  return fmt::format("#{:02x}{:02x}{:02x}", channel(0), channel(45), channel(115));
}

/// Draws a matrix, its first row at the bottom, as an SVG file among the chapter's output.
inline void save_heat_map(const std::string& file, const std::string& title,
                          const sp::Tensor& matrix, const Extent& across, const Extent& up,
                          const Extent& depth) {
  constexpr double left = 80, right = 700, top = 50, bottom = 390;
  constexpr int shades = 16;
  std::string svg =
      "<svg xmlns='http://www.w3.org/2000/svg' width='800' height='450' viewBox='0 0 800 450' "
      "font-family='sans-serif' font-size='13'>\n<rect width='800' height='450' fill='white'/>\n";
  const auto label = [&](double x, double y, const std::string& text, const char* attributes) {
    svg += fmt::format("<text x='{}' y='{}' {}>{}</text>\n", x, y, attributes, text);
  };

  // One path holds all the cells of a shade, which keeps the file small.
  const int64_t columns = matrix.size(1);
  const sp::Tensor shares = sp::clamp((matrix - depth.low) / (depth.high - depth.low), 0, 1);
  std::vector<std::string> paths(shades + 1);
  int64_t cell = 0;
  for (const int64_t level : sp::round(shares * shades).to_vector<int64_t>()) {
    paths[level] += fmt::format("M{} {}h1v1h-1z", cell % columns, cell / columns);
    ++cell;
  }
  svg += fmt::format("<g shape-rendering='crispEdges' transform='translate({} {}) scale({} {})'>\n",
                     left, bottom, (right - left) / columns, (top - bottom) / matrix.size(0));
  for (int level = 1; level <= shades; ++level) {
    svg += fmt::format("<path fill='{}' d='{}'/>\n", shade(1.0 * level / shades), paths[level]);
  }
  svg += fmt::format("</g>\n<path fill='none' stroke='#999' d='M{} {}H{}V{}H{}z'/>\n", left, top,
                     right, bottom, left);

  for (const double share : {0.0, 0.25, 0.5, 0.75, 1.0}) {
    label(std::lerp(left, right, share), bottom + 20, across.tick(share), "text-anchor='middle'");
    label(left - 8, std::lerp(bottom, top, share) + 4, up.tick(share), "text-anchor='end'");
    const double row = top + 96 * (1 - share);
    svg += fmt::format("<path fill='{}' stroke='#999' d='M{} {}h18v18h-18z'/>\n", shade(share),
                       right + 14, row);
    label(right + 38, row + 14, depth.tick(share) + " " + depth.name, "");
  }
  label(left, top - 20, title, "font-size='17'");
  label((left + right) / 2, bottom + 45, across.name, "text-anchor='middle'");
  label(-(top + bottom) / 2, 20, up.name, "text-anchor='middle' transform='rotate(-90)'");

  const std::string path = output_path(file);
  std::ofstream stream(path);
  if (!(stream << svg << "</svg>\n" << std::flush)) throw sp::Error(path + " could not be written");
  fmt::print("\nThe picture is in {}\n", path);
}

}  // namespace book
