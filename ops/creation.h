#pragma once

// Making tensors. Unless `options` says otherwise they are float32, on the default device.

#include <spool/tensor/tensor.h>

#include <concepts>
#include <functional>
#include <initializer_list>
#include <vector>

namespace spool {

namespace detail {

/// A number, or a brace list of these. It lives only as long as the call that it is written in.
struct Literal {
  template <NumberType T>
  Literal(T number) : value(number) {}
  Literal(std::initializer_list<Literal> list)
      : items(std::data(list)), count(static_cast<int64_t>(list.size())) {}

  bool is_list() const { return count >= 0; }

  Scalar value;
  const Literal* items = nullptr;
  int64_t count = -1;
};

Tensor copy_of(const void* values, int64_t count, DType dtype, const TensorOptions& options);

struct Blob {
  const void* data;
  DType dtype;
  bool read_only;
  Device device = {};
};
Tensor borrow(const Blob& blob, const Shape& shape, const Shape* strides,
              std::function<void()> release);

template <class T, class Deleter>
std::function<void()> bind_deleter(T* data, Deleter deleter) {
  if constexpr (std::is_null_pointer_v<Deleter>) {
    return {};
  } else {
    return [data, deleter]() mutable { deleter(data); };
  }
}

template <class Deleter, class T>
concept DeleterFor = std::is_null_pointer_v<Deleter> || std::invocable<Deleter&, T*>;

}  // namespace detail

/// From a number or nested brace lists: bool, int64, or float32 if any number is floating.
Tensor tensor(const detail::Literal& values, const TensorOptions& options = {});

/// A copy of `values`, with their type as its dtype.
template <class T>
Tensor tensor(const std::vector<T>& values, const TensorOptions& options = {}) {
  const auto count = static_cast<int64_t>(values.size());
  if constexpr (std::is_same_v<T, bool>) {
    const std::vector<uint8_t> bytes(values.begin(), values.end());
    return detail::copy_of(bytes.data(), count, bool_, options);
  } else {
    return detail::copy_of(values.data(), count, dtype_of<T>, options);
  }
}

/// A CPU tensor over the caller's row-major memory, read-only if T is const. `deleter(data)` runs
/// when the last tensor that uses the memory is gone. If this throws, the memory stays the
/// caller's.
template <class T, detail::DeleterFor<T> Deleter = std::nullptr_t>
Tensor from_blob(T* data, const Shape& shape, Deleter deleter = nullptr) {
  return detail::borrow({data, dtype_of<T>, std::is_const_v<T>}, shape, nullptr,
                        detail::bind_deleter(data, std::move(deleter)));
}

/// The same with `strides`, in elements.
template <class T, detail::DeleterFor<T> Deleter = std::nullptr_t>
Tensor from_blob(T* data, const Shape& shape, const Shape& strides, Deleter deleter = nullptr) {
  return detail::borrow({data, dtype_of<T>, std::is_const_v<T>}, shape, &strides,
                        detail::bind_deleter(data, std::move(deleter)));
}

/// Uninitialised.
Tensor empty(const Shape& shape, const TensorOptions& options = {});
/// Wins over std::empty under `using namespace std`.
template <std::integral I>
Tensor empty(std::initializer_list<I> shape) {
  return empty(Shape(std::vector<I>(shape)));
}
Tensor zeros(const Shape& shape, const TensorOptions& options = {});
Tensor ones(const Shape& shape, const TensorOptions& options = {});
/// The dtype follows `value`: bool, int64 or float32.
Tensor full(const Shape& shape, const Scalar& value, const TensorOptions& options = {});

// These take the shape and the order of the axes from `x`, and by default its dtype and device.
Tensor empty_like(const Tensor& x, const TensorOptions& options = {});
Tensor zeros_like(const Tensor& x, const TensorOptions& options = {});
Tensor ones_like(const Tensor& x, const TensorOptions& options = {});
Tensor full_like(const Tensor& x, const Scalar& value, const TensorOptions& options = {});

/// Ones on the diagonal of an `n` by `n`, or `n` by `m`, matrix.
Tensor eye(int64_t n, const TensorOptions& options = {});
Tensor eye(int64_t n, int64_t m, const TensorOptions& options = {});

/// From `start` up to but not including `end`: int64 unless an argument is floating.
Tensor arange(const Scalar& end, const TensorOptions& options = {});
Tensor arange(const Scalar& start, const Scalar& end, const TensorOptions& options = {});
Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step,
              const TensorOptions& options = {});
/// `steps` evenly spaced values, both ends included.
Tensor linspace(double start, double end, int64_t steps, const TensorOptions& options = {});

}  // namespace spool
