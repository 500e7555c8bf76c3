#include <spool/io/fs/paths.h>
#include <spool/io/text.h>
#include <spool/nn/progress/arguments.h>
#include <spool/nn/progress/loss_curve.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace spool {
namespace {

/// About one for each pixel of the plot's width.
constexpr std::size_t max_buckets = 512;
constexpr std::size_t max_series = 100;

/// The mean of `a_count` values whose mean is `a`, and `b_count` whose mean is `b`.
double joint_mean(double a, int64_t a_count, double b, int64_t b_count) {
  return std::lerp(a, b, static_cast<double>(b_count) / static_cast<double>(a_count + b_count));
}

}  // namespace

LossCurve::LossCurve(LossCurveOptions options) : options_(std::move(options)) {}

LossCurve::Bucket LossCurve::merged(const Bucket& a, const Bucket& b) {
  Bucket both = a.finite > 0 ? a : b;
  both.points = a.points + b.points;
  both.finite = a.finite + b.finite;
  both.x = joint_mean(a.x, a.points, b.x, b.points);
  if (a.finite > 0 && b.finite > 0) {
    both.mean = joint_mean(a.mean, a.finite, b.mean, b.finite);
    both.low = std::min(a.low, b.low);
    both.high = std::max(a.high, b.high);
  }
  return both;
}

LossCurve::Series& LossCurve::series_named(std::string_view name) {
  const auto found = std::ranges::find(series_, name, &Series::name);
  if (found != series_.end()) return *found;
  if (series_.size() == max_series) {
    detail::fail(
        "LossCurve::add: {} would be one more than the limit of {} series; give the points of one "
        "line the same name",
        detail::io::shown(name), max_series);
  }
  return series_.emplace_back(Series{std::string(name)});
}

void LossCurve::add(std::string_view series, double x, double loss) {
  if (!std::isfinite(x)) {
    detail::fail("LossCurve::add: x is {}; give a finite step or epoch, and then the loss", x);
  }
  Series& line = series_named(series);
  std::vector<Bucket>& buckets = line.buckets;
  const Bucket point{1, std::isfinite(loss) ? 1 : 0, x, loss, loss, loss};
  if (!buckets.empty() && buckets.back().points < line.points_per_bucket) {
    buckets.back() = merged(buckets.back(), point);
    return;
  }
  if (buckets.size() == max_buckets) {
    for (std::size_t i = 0; i < max_buckets / 2; ++i) {
      buckets[i] = merged(buckets[2 * i], buckets[2 * i + 1]);
    }
    buckets.resize(max_buckets / 2);
    line.points_per_bucket *= 2;
  }
  buckets.push_back(point);
}

void LossCurve::add(std::string_view series, double x, const Tensor& loss) {
  add(series, x, detail::value_of_loss("LossCurve::add", loss));
}

int64_t LossCurve::size() const {
  int64_t points = 0;
  for (const Series& series : series_) {
    for (const Bucket& bucket : series.buckets) points += bucket.points;
  }
  return points;
}

void LossCurve::save(const std::string& path) const {
  detail::check_curve_extension(path);
  const std::string text = svg();
  const auto file = detail::io::open_sink(path);
  file->write(text);
  file->commit();
}

}  // namespace spool
