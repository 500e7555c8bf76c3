#include <spool/backends/kernels/elementwise.h>
#include <spool/ops/creation.h>
#include <spool/ops/support.h>
#include <spool/runtime/nan_guard.h>
#include <spool/runtime/no_init.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/real_view.h>

#include <cmath>
#include <string_view>

namespace spool {
namespace detail {
namespace {

Tensor allocate_for(const char* op, const Shape& shape, const TensorOptions& options,
                    DType otherwise = float32) {
  return allocate(op, shape, options.dtype.value_or(otherwise),
                  options.device ? *options.device : default_device());
}

Tensor allocate_like_for(const Tensor& x, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(x.dtype());
  const Device device = options.device.value_or(x.device());
  if (device == x.device()) return allocate_like(x, dtype);
  const Shape& shape = shape_of(x);
  return allocate_strided("to", shape, dense_strides_like(shape, impl_of(x).strides), dtype,
                          device);
}

Tensor filled(const char* op, Tensor x, const Scalar& value, const TensorOptions& options) {
  // Other constants, such as a mask, may be in no file.
  if (options.requires_grad && skips_init) return finish_creation(leave_unset(x), options);
  launch_fill(op, x, value);
  return finish_creation(std::move(x), options);
}

Tensor uninitialised(const char* op, Tensor x, const TensorOptions& options) {
  // An op that makes one for itself goes on to write it.
  if (skips_init && std::string_view(called_op) == op) {
    return finish_creation(leave_unset(x), options);
  }
  // DetectNan would otherwise report a NaN that an earlier tensor left in this memory.
  if (launches_refuse_nan) launch_fill("empty", x, 0);
  return finish_creation(std::move(x), options);
}

DType default_dtype(const Scalar& value) {
  return value.is_floating_point() ? float32 : value.is_complex() ? complex64 : value.dtype();
}

/// Checks that `literal` has `shape` from `axis` on, and lists its numbers.
void flatten_literal(const Literal& literal, const Shape& shape, int64_t axis,
                     std::vector<Scalar>& numbers) {
  const int64_t expected = axis < shape.size() ? shape[axis] : -1;
  if (literal.count != expected) {
    const auto describe = [](int64_t count) {
      return count < 0 ? "a number" : fmt::format("a list of {}", count);
    };
    fail(
        "tensor: the lists are ragged: at depth {} there is {} and also {}; give each the same "
        "length",
        axis, describe(expected), describe(literal.count));
  }
  if (!literal.is_list()) numbers.push_back(literal.value);
  for (int64_t i = 0; i < literal.count; ++i) {
    flatten_literal(literal.items[i], shape, axis + 1, numbers);
  }
}

int64_t arange_count(const Scalar& start, const Scalar& end, const Scalar& step, bool is_floating) {
  const auto from = start.to<double>();
  const auto to = end.to<double>();
  const auto by = step.to<double>();
  if (by == 0 || !std::isfinite(from) || !std::isfinite(to) || std::isnan(by) ||
      (by > 0 ? to < from : to > from)) {
    fail(
        "arange: a step of {} does not lead from {} to {}; give finite ends and a step towards the "
        "end",
        step, start, end);
  }
  const double count = std::ceil((to - from) / by);
  if (!(count <= 0x1p59)) {
    fail("arange: {} to {} by {} has more than 2^59 elements; use a longer step", start, end, step);
  }
  if (is_floating) return static_cast<int64_t>(count);
  // A double would lose the ends of a range past 2^53.
  const __int128_t span = __int128_t{end.to<int64_t>()} - start.to<int64_t>();
  const __int128_t stride = step.to<int64_t>();
  return std::max<int64_t>(0,
                           static_cast<int64_t>((span + stride - (stride > 0 ? 1 : -1)) / stride));
}

}  // namespace

Tensor finish_creation(Tensor x, const TensorOptions& options) {
  if (options.requires_grad) x.requires_grad_();
  return x;
}

Tensor copy_of(const void* values, int64_t count, DType dtype, const TensorOptions& options) {
  const CalledOp called("tensor");
  Tensor result = allocate_for("tensor", count, options, dtype);
  launch_copy("tensor", result, borrow({values, dtype, true}, count, nullptr, {}));
  return finish_creation(std::move(result), options);
}

Tensor borrow(const Blob& blob, const Shape& shape, const Shape* strides,
              std::function<void()> release) {
  const CalledOp called("from_blob");
  if (checked_numel("from_blob", shape) != 0 && blob.data == nullptr) {
    fail("from_blob: the pointer is null, but shape {} has elements; pass their address", shape);
  }
  if (strides != nullptr && strides->size() != shape.size()) {
    fail("from_blob: strides {} do not match shape {}; give one for each axis", *strides, shape);
  }
  const Window window{shape, strides != nullptr ? *strides : contiguous_strides(shape)};
  auto* data = static_cast<std::byte*>(const_cast<void*>(blob.data));
  return tensor_over(Storage::borrow(data, std::move(release), blob.read_only), window, blob.dtype,
                     blob.device);
}

}  // namespace detail

using namespace detail;

Tensor tensor(const Literal& values, const TensorOptions& options) {
  const CalledOp called("tensor");
  Shape shape;
  for (const Literal* first = &values; first->is_list(); first = first->items) {
    shape.push_back(first->count);
    if (first->count == 0) break;
  }
  std::vector<Scalar> numbers;
  flatten_literal(values, shape, 0, numbers);

  DType dtype = numbers.empty() ? float32 : bool_;
  for (const Scalar& number : numbers) dtype = promote_types(dtype, default_dtype(number));
  dtype = options.dtype.value_or(dtype);
  const Tensor on_host = allocate("tensor", shape, dtype, Device::cpu());
  dispatch<AllTypes>("tensor", dtype, [&]<class T>() {
    T* next = wait_for(on_host).as<T>();
    for (const Scalar& number : numbers) {
      check_holds("tensor", dtype, number);
      *next++ = number.to<T>();
    }
  });
  return finish_creation(on_host.to(options.device.value_or(default_device())), options);
}

Tensor empty(const Shape& shape, const TensorOptions& options) {
  const CalledOp called("empty");
  return uninitialised("empty", allocate_for("empty", shape, options), options);
}

Tensor zeros(const Shape& shape, const TensorOptions& options) {
  const CalledOp called("zeros");
  return filled("zeros", allocate_for("zeros", shape, options), 0, options);
}

Tensor ones(const Shape& shape, const TensorOptions& options) {
  const CalledOp called("ones");
  return filled("ones", allocate_for("ones", shape, options), 1, options);
}

Tensor full(const Shape& shape, const Scalar& value, const TensorOptions& options) {
  const CalledOp called("full");
  return filled("full", allocate_for("full", shape, options, default_dtype(value)), value, options);
}

Tensor empty_like(const Tensor& x, const TensorOptions& options) {
  const CalledOp called("empty_like");
  return uninitialised("empty_like", allocate_like_for(x, options), options);
}

Tensor zeros_like(const Tensor& x, const TensorOptions& options) {
  const CalledOp called("zeros_like");
  return full_like(x, 0, options);
}

Tensor ones_like(const Tensor& x, const TensorOptions& options) {
  const CalledOp called("ones_like");
  return full_like(x, 1, options);
}

Tensor full_like(const Tensor& x, const Scalar& value, const TensorOptions& options) {
  const CalledOp called("full_like");
  return filled("full_like", allocate_like_for(x, options), value, options);
}

Tensor eye(int64_t n, const TensorOptions& options) { return eye(n, n, options); }

Tensor eye(int64_t n, int64_t m, const TensorOptions& options) {
  const CalledOp called("eye");
  Tensor result = filled("eye", allocate_for("eye", {n, m}, options), 0, {});
  launch_fill("eye", alias(result, {std::min(n, m), m + 1}), 1);
  return finish_creation(std::move(result), options);
}

Tensor arange(const Scalar& end, const TensorOptions& options) {
  return arange(0, end, 1, options);
}

Tensor arange(const Scalar& start, const Scalar& end, const TensorOptions& options) {
  return arange(start, end, 1, options);
}

Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step,
              const TensorOptions& options) {
  const CalledOp called("arange");
  for (const DType dtype :
       {start.dtype(), end.dtype(), step.dtype(), options.dtype.value_or(int64)})
    check_not_complex("arange", dtype);
  const bool is_floating =
      start.is_floating_point() || end.is_floating_point() || step.is_floating_point();
  const int64_t count = arange_count(start, end, step, is_floating);
  const auto in_kind = [&](const Scalar& x) { return is_floating ? Scalar(x.to<double>()) : x; };
  const kernel::Sequence sequence{in_kind(start), in_kind(step)};
  Tensor result = allocate_for("arange", count, options, is_floating ? float32 : int64);
  if (count > 0) {
    check_holds("arange", result.dtype(), start);
    if (result.dtype() != int64) {
      check_holds("arange", result.dtype(), sequence_value(sequence, count - 1, count));
    }
  }
  launch("arange", sequence, {result});
  return finish_creation(std::move(result), options);
}

Tensor linspace(double start, double end, int64_t steps, const TensorOptions& options) {
  const CalledOp called("linspace");
  if (steps < 0) fail("linspace: steps is {}; give 0 or more", steps);
  if (options.dtype && is_complex(*options.dtype)) {
    const Tensor parts = linspace(start, end, steps, {real_dtype(*options.dtype), options.device});
    return finish_creation(parts.to(*options.dtype), options);
  }
  Tensor result = allocate_for("linspace", steps, options);
  check_holds("linspace", result.dtype(), start);
  check_holds("linspace", result.dtype(), end);
  const double step = steps > 1 ? (end - start) / static_cast<double>(steps - 1) : 0;
  launch("linspace", kernel::Sequence{start, step, std::max<int64_t>(steps / 2, 1), end}, {result});
  return finish_creation(std::move(result), options);
}

Tensor Tensor::new_zeros(const Shape& shape) const {
  const CalledOp called("new_zeros");
  return zeros(shape, options());
}
Tensor Tensor::new_ones(const Shape& shape) const {
  const CalledOp called("new_ones");
  return ones(shape, options());
}
Tensor Tensor::new_full(const Shape& shape, const Scalar& value) const {
  const CalledOp called("new_full");
  return full(shape, value, options());
}

}  // namespace spool
