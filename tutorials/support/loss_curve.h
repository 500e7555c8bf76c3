#pragma once

#include <string>
#include <vector>

namespace book {

/// Losses over time, drawn as an SVG picture with a line for each series.
class LossCurve {
 public:
  LossCurve(std::string title, std::string x_label, std::string y_label);

  /// Adds a point to the series of this name. A loss that is not finite is left out.
  void add(const std::string& series, double x, double loss);
  /// Writes loss.svg among the chapter's output, and prints where that is.
  void save() const;

 private:
  struct Series {
    std::string name;
    std::vector<double> xs = {};
    std::vector<double> losses = {};
  };

  std::string svg() const;

  std::string title_;
  std::string x_label_;
  std::string y_label_;
  std::vector<Series> series_;
};

}  // namespace book
