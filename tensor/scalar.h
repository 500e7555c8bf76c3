#pragma once

#include <spool/tensor/dtype.h>
#include <spool/tensor/error.h>

#include <concepts>
#include <cstdint>
#include <string>

namespace spool {

/// A number given to an op. It remembers whether it was a bool, an integer or floating.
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

  /// bool_, int64 or float64.
  constexpr DType dtype() const { return dtype_; }
  constexpr bool is_floating_point() const { return dtype_ == float64; }

  /// The value as by static_cast, which must be able to hold it.
  template <class T>
  constexpr T to() const {
    if constexpr (std::is_arithmetic_v<T>) {
      return is_floating_point() ? static_cast<T>(floating_) : static_cast<T>(integer_);
    } else {
      return T(to<float>());
    }
  }

 private:
  union {
    int64_t integer_;
    double floating_;
  };
  DType dtype_;
};

std::string to_string(const Scalar& scalar);

namespace detail {

/// Whether `value` lies in the range of `dtype`. Rounding is allowed; wrapping is not.
bool can_hold(DType dtype, const Scalar& value);
/// Throws unless `can_hold`.
void check_holds(const char* op, DType dtype, const Scalar& value);

}  // namespace detail

}  // namespace spool
