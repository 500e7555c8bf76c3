#pragma once

#include <spool/tensor/tensor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace spool {

struct LossCurveOptions {
  std::string title = {};
  std::string x_label = "step";
  std::string y_label = "loss";
};

/// Losses over time, drawn as an SVG picture with a line for each of up to 100 named series. A long
/// series is kept as the mean and range of at most 512 runs of points, so its size is bounded.
class LossCurve {
 public:
  explicit LossCurve(LossCurveOptions options = {});

  /// Appends a point to the series of this name. A NaN or an infinite loss is drawn as a cross.
  void add(std::string_view series, double x, double loss);
  /// The same for a tensor of one element, of which only the value is kept.
  void add(std::string_view series, double x, const Tensor& loss);
  /// How many points were added to all the series.
  int64_t size() const;

  /// The picture as text.
  std::string svg() const;
  /// Writes the picture whole, or else throws and leaves an old file as it was.
  void save(const std::string& path) const;

 private:
  /// Consecutive points. `x` is the mean over all of them, and the rest is over the finite losses.
  struct Bucket {
    int64_t points, finite;
    double x, mean, low, high;
  };
  struct Series {
    std::string name;
    int64_t points_per_bucket = 1;
    std::vector<Bucket> buckets = {};
  };
  class Picture;

  static Bucket merged(const Bucket& a, const Bucket& b);
  Series& series_named(std::string_view name);

  LossCurveOptions options_;
  std::vector<Series> series_;
};

}  // namespace spool
