#pragma once

#include <spool/backends/math/scalar_math.h>

#include <cstdint>

namespace spool::detail::math {

/// A sum of weighted elements as an element. For bytes it is in fixed point, and saturates.
template <class T, class Sum>
SPOOL_HOST_DEVICE T from_weighted_sum(Sum sum, [[maybe_unused]] int fraction_bits) {
  if constexpr (std::is_integral_v<T>) {
    const Sum whole = (sum + (1 << (fraction_bits - 1))) >> fraction_bits;
    return static_cast<T>(whole < 0 ? 0 : (whole > 255 ? 255 : whole));
  } else {
    return sum;
  }
}

/// The type of the weights, and of their sums, for elements of type T.
template <class T>
using WeightFor = std::conditional_t<std::is_integral_v<T>, int32_t, T>;

}  // namespace spool::detail::math
