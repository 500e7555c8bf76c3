#pragma once

#include <spool/tensor/dtype.h>
#include <spool/tensor/error.h>

#include <concepts>
#include <cstdint>
#include <string>

namespace spool {

/// A number given to an op. It remembers whether it was a bool, an integer, floating or complex.
class Scalar {
 public:
  constexpr Scalar() : integer_(0), dtype_(int64) {}
  template <std::integral I>
  constexpr Scalar(I value)
      : integer_(static_cast<int64_t>(value)), dtype_(std::same_as<I, bool> ? bool_ : int64) {
    if constexpr (std::unsigned_integral<I> && sizeof(I) == sizeof(int64_t)) {
      if (integer_ < 0) *this = Scalar(static_cast<double>(value));
    }
  }
  template <std::floating_point F>
  constexpr Scalar(F value) : floating_(static_cast<double>(value)), dtype_(float64) {}
  template <ComplexNumber Z>
  constexpr Scalar(const Z& value)
      : floating_(value.real()), imag_(value.imag()), dtype_(float64), is_complex_(true) {}

  /// bool_, int64, float64 or complex128.
  constexpr DType dtype() const { return is_complex_ ? complex128 : dtype_; }
  constexpr bool is_floating_point() const { return dtype_ == float64 && !is_complex_; }
  constexpr bool is_complex() const { return is_complex_; }

  /// The value as by static_cast, which must be able to hold it. A real T gets the real part.
  template <class T>
  constexpr T to() const {
    if constexpr (std::is_arithmetic_v<T>) {
      return dtype_ == float64 ? static_cast<T>(floating_) : static_cast<T>(integer_);
    } else if constexpr (ComplexNumber<T>) {
      return T(to<detail::RealOf<T>>(), static_cast<detail::RealOf<T>>(imag_));
    } else {
      return T(to<float>());
    }
  }

 private:
  union {
    int64_t integer_;
    double floating_;
  };
  double imag_ = 0;
  /// That of the real part.
  DType dtype_;
  bool is_complex_ = false;
};

std::string to_string(const Scalar& scalar);

namespace detail {

template <class T>
concept NumberType = std::is_arithmetic_v<T> || ComplexNumber<T>;

/// Whether `value` lies in the range of `dtype`. Rounding is allowed; wrapping is not.
bool can_hold(DType dtype, const Scalar& value);
/// Throws unless `can_hold`.
void check_holds(const char* op, DType dtype, const Scalar& value);

}  // namespace detail

}  // namespace spool
