#pragma once

// A dtype or a device in place of TensorOptions, as in libtorch: `zeros({2}, int64)`. TensorOptions
// cannot convert from them, since designated initialisers need an aggregate. These are templates so
// that `{}` still means no options.

#include <spool/ops/creation.h>
#include <spool/ops/random/random.h>

namespace spool {

namespace detail {

template <class T>
concept OneOption = std::same_as<T, DType> || std::same_as<T, Device>;

inline TensorOptions as_options(DType dtype) { return {.dtype = dtype}; }
inline TensorOptions as_options(Device device) { return {.device = device}; }

}  // namespace detail

Tensor tensor(const detail::Literal& values, detail::OneOption auto option) {
  return tensor(values, detail::as_options(option));
}
template <class T>
Tensor tensor(const std::vector<T>& values, detail::OneOption auto option) {
  return tensor(values, detail::as_options(option));
}
Tensor empty(const Shape& shape, detail::OneOption auto option) {
  return empty(shape, detail::as_options(option));
}
Tensor zeros(const Shape& shape, detail::OneOption auto option) {
  return zeros(shape, detail::as_options(option));
}
Tensor ones(const Shape& shape, detail::OneOption auto option) {
  return ones(shape, detail::as_options(option));
}
Tensor rand(const Shape& shape, detail::OneOption auto option) {
  return rand(shape, detail::as_options(option));
}
Tensor randn(const Shape& shape, detail::OneOption auto option) {
  return randn(shape, detail::as_options(option));
}
Tensor full(const Shape& shape, const Scalar& value, detail::OneOption auto option) {
  return full(shape, value, detail::as_options(option));
}
Tensor empty_like(const Tensor& x, detail::OneOption auto option) {
  return empty_like(x, detail::as_options(option));
}
Tensor zeros_like(const Tensor& x, detail::OneOption auto option) {
  return zeros_like(x, detail::as_options(option));
}
Tensor ones_like(const Tensor& x, detail::OneOption auto option) {
  return ones_like(x, detail::as_options(option));
}
Tensor rand_like(const Tensor& x, detail::OneOption auto option) {
  return rand_like(x, detail::as_options(option));
}
Tensor randn_like(const Tensor& x, detail::OneOption auto option) {
  return randn_like(x, detail::as_options(option));
}
Tensor full_like(const Tensor& x, const Scalar& value, detail::OneOption auto option) {
  return full_like(x, value, detail::as_options(option));
}
Tensor eye(int64_t n, detail::OneOption auto option) { return eye(n, detail::as_options(option)); }
Tensor eye(int64_t n, int64_t m, detail::OneOption auto option) {
  return eye(n, m, detail::as_options(option));
}
Tensor arange(const Scalar& end, detail::OneOption auto option) {
  return arange(end, detail::as_options(option));
}
Tensor arange(const Scalar& start, const Scalar& end, detail::OneOption auto option) {
  return arange(start, end, detail::as_options(option));
}
Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step,
              detail::OneOption auto option) {
  return arange(start, end, step, detail::as_options(option));
}
Tensor linspace(double start, double end, int64_t steps, detail::OneOption auto option) {
  return linspace(start, end, steps, detail::as_options(option));
}
Tensor randint(int64_t low, int64_t high, const Shape& shape, detail::OneOption auto option) {
  return randint(low, high, shape, detail::as_options(option));
}
Tensor randint(int64_t high, const Shape& shape, detail::OneOption auto option) {
  return randint(0, high, shape, option);
}
Tensor randperm(int64_t n, detail::OneOption auto option) {
  return randperm(n, detail::as_options(option));
}

}  // namespace spool
