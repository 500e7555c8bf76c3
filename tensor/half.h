#pragma once

#include <bit>
#include <cstdint>

namespace spool {

/// An element of a float16 tensor (IEEE binary16). It converts to float for arithmetic.
struct Float16 {
  uint16_t bits;

  Float16() = default;
  constexpr explicit Float16(float value) : bits(narrow(value)) {}

  constexpr operator float() const {
    const uint32_t sign = uint32_t{bits & 0x8000U} << 16;
    const uint32_t rest = uint32_t{bits & 0x7FFFU} << 13;
    if (rest >= 0x0F800000U) return std::bit_cast<float>(sign | rest | 0x7F800000U);
    const float magnitude = rest < 0x00800000U ? static_cast<float>(rest >> 13) * 0x1p-24F
                                               : std::bit_cast<float>(rest + 0x38000000U);
    return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(magnitude));
  }

 private:
  static constexpr uint16_t narrow(float value) {
    const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000U;
    const uint32_t rest = std::bit_cast<uint32_t>(value) & 0x7FFFFFFFU;
    if (rest > 0x7F800000U) return static_cast<uint16_t>(sign | 0x7E00U);
    if (rest >= 0x47800000U) return static_cast<uint16_t>(sign | 0x7C00U);
    if (rest < 0x38800000U) {
      // The last place of 0.5F is that of a subnormal float16, so the sum does the rounding.
      const uint32_t sum = std::bit_cast<uint32_t>(std::bit_cast<float>(rest) + 0.5F);
      return static_cast<uint16_t>(sign | (sum - 0x3F000000U));
    }
    const uint32_t ties_to_even = 0x0FFFU + ((rest >> 13) & 1U);
    return static_cast<uint16_t>(sign | ((rest - 0x38000000U + ties_to_even) >> 13));
  }
};

/// An element of a bfloat16 tensor: the top half of a float. It converts to float for arithmetic.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  constexpr explicit BFloat16(float value) : bits(narrow(std::bit_cast<uint32_t>(value))) {}

  constexpr operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

 private:
  static constexpr uint16_t narrow(uint32_t wide) {
    const uint32_t ties_to_even = 0x7FFFU + ((wide >> 16) & 1U);
    const bool is_nan = (wide & 0x7FFFFFFFU) > 0x7F800000U;
    return static_cast<uint16_t>(is_nan ? 0x7FC0U : (wide + ties_to_even) >> 16);
  }
};

}  // namespace spool
