#include "tests/support/array.h"

#include <spool/ops/creation.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/make.h>

#include <algorithm>
#include <cmath>

#include "tests/support/device.h"

namespace spool::test {

namespace {

Shape row_major_strides(const Shape& shape) {
  Shape strides = shape;
  int64_t stride = 1;
  for (int64_t axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

/// Where each element of a window lies, in row-major order.
std::vector<int64_t> offsets_of(const detail::Window& window) {
  std::vector<int64_t> offsets(count_of(window.shape), window.offset);
  if (offsets.empty()) return offsets;
  int64_t* const all = offsets.data();
  int64_t known = 1;
  for (int64_t axis = window.shape.size() - 1; axis >= 0; --axis) {
    const int64_t stride = window.strides[axis];
    const int64_t end = known * window.shape[axis];
    for (int64_t i = known; i < end; ++i) all[i] = all[i - known] + stride;
    known = end;
  }
  return offsets;
}

bool same_number(double a, double b) {
  return (a == b && std::signbit(a) == std::signbit(b)) || (std::isnan(a) && std::isnan(b));
}

bool is_constant_along(const Array& x, int64_t axis) {
  const int64_t stride = row_major_strides(x.shape)[axis];
  for (int64_t i = 0; i < x.numel(); ++i) {
    const int64_t step = i / stride % x.shape[axis];
    if (!same_number(x.values[i], x.values[i - step * stride])) return false;
  }
  return true;
}

/// The window of `layout`, and how many elements its memory has.
std::pair<detail::Window, int64_t> arrange(const Array& x, Layout layout) {
  std::vector<int64_t> fastest_first;
  for (int64_t axis = x.ndim() - 1; axis >= 0; --axis) fastest_first.push_back(axis);
  if (layout == Layout::transposed) std::reverse(fastest_first.begin(), fastest_first.end());
  if (layout == Layout::channels_last && x.ndim() > 2)
    std::rotate(fastest_first.begin(), fastest_first.end() - 2, fastest_first.end() - 1);
  if (layout == Layout::column_major && x.ndim() > 1) std::swap(fastest_first[0], fastest_first[1]);
  if (layout == Layout::interleaved && x.ndim() > 2) std::swap(fastest_first[1], fastest_first[2]);

  const int64_t margin = layout == Layout::offset ? 3 : 0;
  detail::Window window{x.shape, x.shape, margin};
  int64_t extent = layout == Layout::stepped ? 2 : 1;
  for (const int64_t axis : fastest_first) {
    const bool repeats = layout == Layout::broadcast && is_constant_along(x, axis);
    window.strides[axis] = repeats ? 0 : extent;
    if (repeats) continue;
    extent *= std::max<int64_t>(x.shape[axis], 1) + (axis == fastest_first[0] ? margin : 0);
  }
  if (layout == Layout::reversed) {
    window.offset = extent - 1;
    for (int64_t& stride : window.strides) stride = -stride;
  }
  return {window, extent + 2 * margin};
}

template <class T>
T narrowed(double value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value != 0;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(std::abs(value) < 0x1p63 ? static_cast<int64_t>(value) : INT64_MIN);
  } else if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(value);
  } else {
    return T(static_cast<float>(value));
  }
}

template <class T>
double stored(double value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<double>(narrowed<T>(value));
  } else {
    return static_cast<double>(static_cast<float>(narrowed<T>(value)));
  }
}

}  // namespace

int64_t Array::position(const Shape& index) const {
  const int64_t* sizes = shape.data();
  const int64_t axes = ndim();
  const int64_t* steps = index.end() - axes;
  int64_t flat = 0;
  for (int64_t axis = 0; axis < axes; ++axis)
    flat = flat * sizes[axis] + (sizes[axis] == 1 ? 0 : steps[axis]);
  return flat;
}

int64_t count_of(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

void for_each_index(const Shape& shape, const std::function<void(const Shape&)>& visit) {
  Shape index = Shape::filled(shape.size(), 0);
  int64_t* const steps = index.data();
  const int64_t* const sizes = shape.data();
  const int64_t last = shape.size() - 1;
  for (int64_t left = count_of(shape); left > 0; --left) {
    visit(index);
    for (int64_t axis = last; axis >= 0 && ++steps[axis] == sizes[axis]; --axis) steps[axis] = 0;
  }
}

Array filled(const Shape& shape, double value) { return {shape, Line(count_of(shape), value)}; }

Array generate(const Shape& shape, const std::function<double(const Shape&)>& element) {
  Array result = filled(shape, 0);
  double* next = result.values.data();
  for_each_index(shape, [&](const Shape& index) { *next++ = element(index); });
  return result;
}

Array map_elements(const Arrays& inputs, const std::function<double(const double*)>& formula) {
  Shape shape;
  for (const Array& x : inputs) {
    while (shape.size() < x.ndim()) shape.insert(0, 1);
    for (int64_t back = 1; back <= x.ndim(); ++back) {
      if (x.size(-back) != 1) shape[shape.size() - back] = x.size(-back);
    }
  }
  Line operands(inputs.size());
  return generate(shape, [&](const Shape& index) {
    for (size_t i = 0; i < inputs.size(); ++i) operands[i] = inputs[i].at(index);
    return formula(operands.data());
  });
}

Array reduce_over(const Array& x, const Dims& dims, bool keepdim,
                  const std::function<double(const Line&)>& reduce) {
  const Shape strides = row_major_strides(x.shape);
  detail::Window kept{x.shape, strides};
  detail::Window reduced{Shape::filled(x.ndim(), 1), strides};
  Shape shape;
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    const bool goes = std::any_of(dims.begin(), dims.end(), [&](int64_t dim) {
      return dim == axis || dim + x.ndim() == axis;
    });
    if (goes) std::swap(kept.shape[axis], reduced.shape[axis]);
    if (!goes || keepdim) shape.push_back(kept.shape[axis]);
  }
  const std::vector<int64_t> steps = offsets_of(reduced);
  Array result{shape};
  Line group(steps.size());
  for (const int64_t start : offsets_of(kept)) {
    for (size_t i = 0; i < steps.size(); ++i) group[i] = x.values[start + steps[i]];
    result.values.push_back(reduce(group));
  }
  return result;
}

Array map_lines(const Array& x, int64_t dim, const std::function<Line(Line)>& transform) {
  const int64_t axis = dim < 0 ? dim + x.ndim() : dim;
  std::vector<Line> lines;
  const Array line_numbers = reduce_over(x, axis, true, [&](const Line& line) {
    lines.push_back(transform(line));
    return static_cast<double>(lines.size() - 1);
  });
  Shape shape = x.shape;
  shape[axis] = std::ssize(lines.empty() ? transform(Line(shape[axis])) : lines[0]);
  return generate(shape, [&](const Shape& index) {
    return lines[static_cast<size_t>(line_numbers.at(index))][index[axis]];
  });
}

double stored_as(DType dtype, double value) {
  return detail::dispatch(dtype, [&]<class T>() { return stored<T>(value); });
}

void store_as(DType dtype, Line& values) {
  detail::dispatch(dtype, [&]<class T>() {
    for (double& value : values) value = stored<T>(value);
  });
}

double epsilon_of(DType dtype) {
  if (dtype == float64) return 0x1p-52;
  if (dtype == float32) return 0x1p-23;
  if (dtype == float16) return 0x1p-10;
  return dtype == bfloat16 ? 0x1p-7 : 0;
}

std::string to_string(Layout layout) {
  constexpr const char* names[] = {"contiguous",   "transposed",  "channels-last",
                                   "offset",       "stepped",     "reversed",
                                   "column-major", "interleaved", "broadcast"};
  return names[static_cast<int>(layout)];
}

Placed place(const Array& x, Layout layout) {
  constexpr double sentinel = 101;
  const std::pair<detail::Window, int64_t> plan = arrange(x, layout);
  const std::vector<int64_t> offsets = offsets_of(plan.first);
  const Tensor host = empty({plan.second}, {x.dtype, Device::cpu()});
  detail::dispatch(x.dtype, [&]<class T>() {
    T* const memory = host.data_ptr<T>();
    std::fill_n(memory, plan.second, narrowed<T>(sentinel));
    for (size_t i = 0; i < offsets.size(); ++i) memory[offsets[i]] = narrowed<T>(x.values[i]);
  });
  const Tensor memory = host.to(test_device());
  return {detail::alias(memory, plan.first), memory};
}

Tensor to_tensor(const Array& x, Layout layout) { return place(x, layout).tensor; }

Array to_array(const Tensor& x) { return {x.shape(), x.to_vector<double>(), x.dtype()}; }

std::string difference(const Array& got, const Array& expected, Tolerance tolerance) {
  if (got.shape != expected.shape || got.numel() != expected.numel())
    return detail::format_message("the shape is {}, not {}", got.shape, expected.shape);
  int64_t wrong = 0;
  int64_t first = 0;
  for (int64_t i = 0; i < got.numel(); ++i) {
    const double a = got.values[i];
    const double b = expected.values[i];
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    const double allowed =
        tolerance.relative * std::max(std::abs(b), tolerance.magnitude) + tolerance.absolute;
    if (std::isfinite(b) && std::abs(a - b) <= allowed) continue;
    if (wrong++ == 0) first = i;
  }
  if (wrong == 0) return {};
  return detail::format_message("{} of {} elements differ; element {} is {}, not {}", wrong,
                                got.numel(), first, got.values[first], expected.values[first]);
}

// SplitMix64.
uint64_t Random::next() {
  uint64_t bits = state_ += 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

double Random::uniform(double low, double high) {
  return low + (high - low) * static_cast<double>(next() >> 11) * 0x1p-53;
}

int64_t Random::integer(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(next() % static_cast<uint64_t>(high - low + 1));
}

}  // namespace spool::test
