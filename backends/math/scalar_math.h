#pragma once

// Arithmetic on one element that is the same on the host and on a GPU, and is never undefined.

#include <spool/tensor/dtype.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#ifdef __CUDACC__
#define SPOOL_HOST_DEVICE __host__ __device__
#else
#define SPOOL_HOST_DEVICE
#endif

namespace spool::detail::math {

template <class T>
inline constexpr T infinity = std::numeric_limits<T>::infinity();

/// From one element type to another, as PyTorch casts: integers wrap, and floats truncate through
/// int64, where NaN and anything out of range become the lowest int64.
template <class To, class From>
SPOOL_HOST_DEVICE To convert(From x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (!std::is_arithmetic_v<From>) {
    return convert<To>(static_cast<float>(x));
  } else if constexpr (!std::is_arithmetic_v<To>) {
    return To(static_cast<float>(x));
  } else if constexpr (std::is_same_v<To, bool>) {
    return x != 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    return static_cast<To>(std::fabs(x) < From{0x1p63} ? static_cast<int64_t>(x) : INT64_MIN);
  } else {
    return static_cast<To>(x);
  }
}

/// An integer as unsigned, so that overflow wraps; a float as it is.
template <class T>
SPOOL_HOST_DEVICE auto wrapping(T x) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<T>>(x);
  } else {
    return x;
  }
}

template <class T>
SPOOL_HOST_DEVICE T negate(T x) {
  return static_cast<T>(-wrapping(x));
}

template <class T>
SPOOL_HOST_DEVICE T abs(T x) {
  if constexpr (std::is_integral_v<T>) {
    return x < 0 ? negate(x) : x;
  } else {
    return std::fabs(x);
  }
}

template <class T>
SPOOL_HOST_DEVICE T complement(T x) {
  if constexpr (std::is_same_v<T, bool>) {
    return !x;
  } else {
    return ~x;
  }
}

template <class T>
SPOOL_HOST_DEVICE T pow(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    auto result = wrapping(T{1});
    auto factor = wrapping(base);
    for (auto rest = wrapping(exponent); rest != 0; rest >>= 1, factor *= factor) {
      if ((rest & 1) != 0) result *= factor;
    }
    return static_cast<T>(result);
  } else {
    return std::pow(base, exponent);
  }
}

/// The remainder with the dividend's sign.
template <class T>
SPOOL_HOST_DEVICE T fmod(T x, T y) {
  if constexpr (std::is_integral_v<T>) {
    return y == 0 || y == -1 ? 0 : x % y;
  } else {
    return std::fmod(x, y);
  }
}

inline constexpr double sqrt_half = 0.70710678118654752440;
inline constexpr double normal_peak = 0.39894228040143267794;

// The tanh form of gelu is x * sigmoid(x * (linear + cubic * x^2)), as 1 + tanh(u) = 2 sigmoid(2u).
inline constexpr double gelu_linear = 4 * normal_peak;
inline constexpr double gelu_cubic = gelu_linear * 0.044715;

}  // namespace spool::detail::math
