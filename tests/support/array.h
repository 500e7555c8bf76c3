#pragma once

// Plain row-major numbers on the host: what references compute with, using none of spool's kernels.

#include <spool/tensor/tensor.h>

#include <functional>
#include <string>
#include <vector>

namespace spool::test {

struct Array {
  Shape shape = {};
  std::vector<double> values = {};
  /// The dtype of the tensor that an input stands for. A reference need not set it on its result.
  DType dtype = float64;

  int64_t numel() const { return static_cast<int64_t>(values.size()); }
  int64_t ndim() const { return shape.size(); }
  int64_t size(int64_t dim) const { return shape[dim < 0 ? dim + ndim() : dim]; }
  /// The element at `index`, which may be that of a shape that this array broadcasts to.
  double at(const Shape& index) const { return values[position(index)]; }
  double& at(const Shape& index) { return values[position(index)]; }

 private:
  int64_t position(const Shape& index) const;
};

using Arrays = std::vector<Array>;
using Tensors = std::vector<Tensor>;
using Line = std::vector<double>;

int64_t count_of(const Shape& shape);
/// Calls `visit` with each index of `shape`, in row-major order.
void for_each_index(const Shape& shape, const std::function<void(const Shape&)>& visit);
Array filled(const Shape& shape, double value);
/// The array that holds `element(index)` at each index.
Array generate(const Shape& shape, const std::function<double(const Shape&)>& element);
/// `formula` at each position of the broadcast `inputs`; it gets one number from each.
Array map_elements(const Arrays& inputs, const std::function<double(const double*)>& formula);
/// `reduce` of the values, in row-major order, that differ only in their position along `dims`.
Array reduce_over(const Array& x, const Dims& dims, bool keepdim,
                  const std::function<double(const Line&)>& reduce);
/// Each line along `dim` replaced by `transform` of it, which has one length for all lines.
Array map_lines(const Array& x, int64_t dim, const std::function<Line(Line)>& transform);

/// What `dtype` would store: floating types round, and integer types truncate and wrap.
double stored_as(DType dtype, double value);
void store_as(DType dtype, Line& values);
/// The gap between 1 and the next value of `dtype`; 0 unless it is floating.
double epsilon_of(DType dtype);

enum class Layout {
  contiguous,
  /// The first axis is the fastest.
  transposed,
  /// Axis 1 is the fastest.
  channels_last,
  /// Rows start at odd addresses and have gaps between them.
  offset,
  /// Every other element.
  stepped,
  /// Every stride is negative.
  reversed,
  /// The last two axes have changed places.
  column_major,
  /// The two axes before the last have, as when heads are split from the features.
  interleaved,
  /// Stride 0 on each axis along which the values do not change.
  broadcast
};
std::string to_string(Layout layout);

/// A tensor, and all of the memory around it, which is filled with a sentinel.
struct Placed {
  Tensor tensor;
  Tensor memory;
};
/// `x` as a tensor of its dtype on `test_device()`, with no history.
Placed place(const Array& x, Layout layout);
Tensor to_tensor(const Array& x, Layout layout = Layout::contiguous);
Array to_array(const Tensor& x);

/// An element may be off by `relative` * max(|the expected value|, `magnitude`) + `absolute`.
struct Tolerance {
  double relative = 0;
  double magnitude = 0;
  double absolute = 0;
};
/// Empty if the shapes and values agree, NaN with NaN; otherwise it says where they first do not.
std::string difference(const Array& got, const Array& expected, Tolerance tolerance = {});

/// A small generator that gives the same numbers on every platform.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}
  /// From `low` up to but not including `high`.
  double uniform(double low, double high);
  /// From `low` to `high`, both included.
  int64_t integer(int64_t low, int64_t high);

 private:
  uint64_t next();
  uint64_t state_;
};

}  // namespace spool::test
