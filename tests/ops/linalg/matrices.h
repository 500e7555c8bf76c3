#pragma once

// Inputs and comparisons for the tests of linalg.h.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <cmath>
#include <functional>
#include <string>

#include "tests/support/device.h"

namespace spool::test {

inline constexpr DType lapack_dtypes[] = {float32, float64, complex64, complex128};

inline Tensor random_matrices(const Shape& shape, DType dtype = float64) {
  const auto part = [&] { return randn(shape, {float64}); };
  return (is_complex(dtype) ? complex(part(), part()) : part()).to(test_device(), dtype);
}

inline Tensor matrix_of(const detail::Literal& values, DType dtype = float64) {
  return tensor(values, {dtype, test_device()});
}

inline Tensor identity(int64_t n, DType dtype = float64) { return eye(n, {dtype, test_device()}); }

/// Square matrices whose singular values are all near 1.
inline Tensor well_conditioned(const Shape& shape, DType dtype = float64) {
  const int64_t n = shape.back();
  return (random_matrices(shape, dtype) / (8 * std::sqrt(n)) + identity(n, dtype)).roll(1, -2);
}

/// Whether the two have one shape, and differ by at most `ulps` of the largest expected element.
inline bool is_near(const Tensor& got, const Tensor& expected, double ulps = 300) {
  if (got.shape() != expected.shape()) return false;
  if (got.numel() == 0) return true;
  const double epsilon = detail::real_dtype(got.dtype()) == float32 ? 0x1p-23 : 0x1p-52;
  return (got - expected).abs().amax().item<double>() <=
         ulps * epsilon * expected.abs().amax().item<double>();
}

/// Whether `call` throws an Error with these words.
inline bool refuses(const std::function<void()>& call, const std::string& words) {
  try {
    call();
  } catch (const Error& error) {
    return std::string(error.what()).find(words) != std::string::npos;
  }
  return false;
}

}  // namespace spool::test
