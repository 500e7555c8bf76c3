#include <doctest/doctest.h>
#include <spool/tensor/dispatch.h>

#include <cmath>
#include <complex>
#include <limits>

using namespace spool;
using namespace spool::detail;

static_assert(element_size(bfloat16) == 2 && promote_types(uint8, int8) == int16);
static_assert(dtype_of<const long long> == int64 && dtype_of<signed char> == int8);
static_assert(dtype_of<std::complex<float>> == complex64);
static_assert(promote_types(complex64, int64) == complex64);
static_assert(promote_types(bfloat16, complex64) == complex64);
static_assert(promote_types(float64, complex64) == complex128);
static_assert(promote_types(complex64, complex128) == complex128);

TEST_CASE("each row of the dtype table agrees with its C++ type") {
  for (const DTypeTraits& row : dtype_table) {
    CAPTURE(row.dtype);
    dispatch<AllTypes>("test", row.dtype, [&]<class T>() {
      using Real = RealOf<T>;
      CHECK(dtype_of<T> == row.dtype);
      CHECK(dtype_of<Real> == row.real);
      CHECK(element_size(row.dtype) == sizeof(T));
      CHECK(is_differentiable(row.dtype) == !std::is_integral_v<T>);
      CHECK(is_complex(row.dtype) == ComplexNumber<T>);
      CHECK(is_unsigned(row.dtype) == std::is_unsigned_v<T>);
      if constexpr (std::is_arithmetic_v<Real>) {
        CHECK(row.digits == std::numeric_limits<Real>::digits);
      } else {
        CHECK(float{T(1 + std::ldexp(1.0F, 1 - row.digits))} > 1);
        CHECK(float{T(1 + std::ldexp(1.0F, -row.digits))} == 1);
      }
    });
    CHECK(dispatch_bits(row.dtype, []<class T>() { return sizeof(T); }) == row.size);
    CHECK(promote_types(row.real, row.dtype) == row.dtype);
    CHECK(promote_types(row.dtype, row.compute) == row.compute);
    CHECK(promote_types(row.compute, row.accumulation) == row.accumulation);
  }
}

TEST_CASE("promotion follows PyTorch's table") {
  constexpr DType b1 = bool_, u1 = uint8, i1 = int8, i2 = int16, i4 = int32, i8 = int64;
  constexpr DType f2 = float16, bf = bfloat16, f4 = float32, f8 = float64;
  // The first row, of bool, is also the heading.
  constexpr DType expected[10][10] = {{b1, u1, i1, i2, i4, i8, f2, bf, f4, f8},  //
                                      {u1, u1, i2, i2, i4, i8, f2, bf, f4, f8},  //
                                      {i1, i2, i1, i2, i4, i8, f2, bf, f4, f8},  //
                                      {i2, i2, i2, i2, i4, i8, f2, bf, f4, f8},  //
                                      {i4, i4, i4, i4, i4, i8, f2, bf, f4, f8},  //
                                      {i8, i8, i8, i8, i8, i8, f2, bf, f4, f8},  //
                                      {f2, f2, f2, f2, f2, f2, f2, f4, f4, f8},  //
                                      {bf, bf, bf, bf, bf, bf, f4, bf, f4, f8},  //
                                      {f4, f4, f4, f4, f4, f4, f4, f4, f4, f8},  //
                                      {f8, f8, f8, f8, f8, f8, f8, f8, f8, f8}};
  for (int a = 0; a < 10; ++a) {
    for (int b = 0; b < 10; ++b) {
      CHECK(promote_types(expected[0][a], expected[0][b]) == expected[a][b]);
    }
  }
}

TEST_CASE("dispatch refuses a dtype outside its set") {
  const auto size = []<class T>() { return sizeof(T); };
  CHECK(dispatch<FloatAndDouble>("solve", float64, size) == 8);
  CHECK_THROWS_WITH_AS(
      dispatch<FloatAndDouble>("solve", int64, size),
      doctest::Contains(
          "solve: int64 is not supported; convert it to one of float32, float64, with"),
      Error);
  CHECK(dispatch_widened("softmax", bfloat16, size) == 4);
  CHECK_THROWS_WITH_AS(dispatch_widened("softmax", int8, size),
                       doctest::Contains("softmax: int8 is not supported"), Error);
  CHECK_THROWS_AS(require_dtype<IntegerTypes>("gcd", bool_), Error);
  CHECK_THROWS_WITH_AS(dispatch(static_cast<DType>(200), size),
                       doctest::Contains("an invalid DType"), Error);
}
