#pragma once

// How the elements of a floating tensor are distributed: quantiles and histograms.

#include <spool/tensor/tensor.h>

#include <optional>
#include <vector>

namespace spool {

/// What a quantile is when it falls between two elements. `nearest` takes the even rank of two.
enum class QuantileInterpolation { linear, lower, higher, midpoint, nearest };

struct QuantileOptions {
  /// Unset, the quantile is of all the elements.
  std::optional<int64_t> dim = {};
  bool keepdim = false;
  QuantileInterpolation interpolation = QuantileInterpolation::linear;
};
/// The value a fraction `q` of the way through the sorted elements, or NaN if one is NaN. A vector
/// of fractions gives the result a first axis.
Tensor quantile(const Tensor& x, const Operand& q, const QuantileOptions& options = {});
Tensor quantile(const Tensor& x, const Operand& q, detail::AnyInteger dim, Flag keepdim = false,
                QuantileInterpolation interpolation = QuantileInterpolation::linear);
/// The `quantile` of the elements that are not NaN.
Tensor nanquantile(const Tensor& x, const Operand& q, const QuantileOptions& options = {});
Tensor nanquantile(const Tensor& x, const Operand& q, detail::AnyInteger dim, Flag keepdim = false,
                   QuantileInterpolation interpolation = QuantileInterpolation::linear);

struct HistogramOptions {
  /// The first edge and the last. Left empty, they are the smallest element and the largest.
  std::vector<double> range = {};
  /// What each element adds to its bin in place of 1, in the input's shape.
  Tensor weight = {};
  /// Scales the result so that its integral over the bins is 1.
  bool density = false;
};
struct HistogramResult {
  Tensor hist;
  Tensor bin_edges;
};
/// Counts the elements in `bins` equal bins, which hold their left edge, and the last its right.
HistogramResult histogram(const Tensor& x, int64_t bins = 100,
                          const HistogramOptions& options = {});
/// The same for the bins between an ascending vector of edges.
HistogramResult histogram(const Tensor& x, const Tensor& bins,
                          const HistogramOptions& options = {});
/// The counts of a `histogram` from `min` to `max`, or over all the elements if those are equal.
Tensor histc(const Tensor& x, int64_t bins = 100, double min = 0, double max = 0);

}  // namespace spool
