#pragma once

// Linear maps along one axis, in which each output is a weighted sum of a few inputs, its taps.

#include <spool/tensor/tensor.h>

#include <vector>

namespace spool::detail {

/// A sparse matrix of `to()` by `from`, in compressed rows.
struct Taps {
  explicit Taps(int64_t inputs) : from(inputs) {}

  int64_t to() const { return static_cast<int64_t>(starts.size()) - 1; }
  /// Adds a tap to the current output, or merges it with one of the last two at the same position.
  /// A weight of 0 is left out, so that it does not turn an infinity into a NaN.
  void add(int64_t position, double weight);
  void finish_output() { starts.push_back(static_cast<int64_t>(positions.size())); }
  /// Removes every output, and keeps the memory.
  void clear();
  Taps transposed() const;

  int64_t from;
  std::vector<int64_t> starts = {0};
  std::vector<int64_t> positions;
  std::vector<double> weights;
};

/// Applies `taps` along `axis` of float32 or float64, or of uint8 with weights in fixed point that
/// have `fraction_bits`. The result is contiguous, and has derivatives of every order.
Tensor resample(const char* op, const Tensor& x, int64_t axis, const Taps& taps,
                int fraction_bits = 0);

/// One axis of an antialiased bilinear or bicubic resize, which for uint8 gives Pillow's bytes.
Tensor resize_axis_as_pillow(const Tensor& x, int64_t axis, int64_t size, bool is_cubic);

}  // namespace spool::detail
