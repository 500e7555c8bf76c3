#pragma once

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <complex>

#include "tests/support/device.h"

namespace spool::test {

using Z = std::complex<double>;
using Tensors = std::vector<Tensor>;

inline Tensor random_complex(const Shape& shape, DType dtype = complex128) {
  return randn(shape, {dtype, test_device()});
}

/// The norm of the difference, as a share of that of `expected`.
inline double relative_error(const Tensor& got, const Tensor& expected) {
  REQUIRE(got.shape() == expected.shape());
  return (norm(got - expected) / norm(expected)).item<double>();
}

}  // namespace spool::test

#define CHECK_REFUSES(expression, words) \
  CHECK_THROWS_WITH_AS(static_cast<void>(expression), doctest::Contains(words), spool::Error)
