#pragma once

namespace table {

/// Where an input's values lie. An integer dtype gets the whole numbers in it that it can hold.
struct Range {
  double low = -3;
  double high = 3;
  /// Keeps the values at least 0.5 from zero.
  bool nonzero = false;
};

inline constexpr Range ordinary = {};
inline constexpr Range positive = {0.1, 9};
inline constexpr Range above_one = {1.1, 9};
inline constexpr Range above_minus_one = {-0.9, 3};
inline constexpr Range below_one = {-0.95, 0.95};
inline constexpr Range below_right_angle = {-1.4, 1.4};
inline constexpr Range near_one = {0.999, 1.001};
inline constexpr Range probability = {0, 1};
inline constexpr Range dividend = {-9, 9};
inline constexpr Range divisor = {.nonzero = true};
inline constexpr Range base = {0.2, 3};
inline constexpr Range exponent = {0, 3};
inline constexpr Range shift = {0, 6};
inline constexpr Range hundreds = {-100, 100};
inline constexpr Range thousands = {-30000, 30000};

}  // namespace table
