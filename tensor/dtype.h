#pragma once

#include <spool/tensor/half.h>

#include <cstdint>
#include <iosfwd>
#include <string>
#include <type_traits>

namespace spool {

/// The type of a tensor's elements.
enum class DType : uint8_t {
  bool_,
  uint8,
  int8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64
};

inline constexpr DType bool_ = DType::bool_;
inline constexpr DType uint8 = DType::uint8;
inline constexpr DType int8 = DType::int8;
inline constexpr DType int16 = DType::int16;
inline constexpr DType int32 = DType::int32;
inline constexpr DType int64 = DType::int64;
inline constexpr DType float16 = DType::float16;
inline constexpr DType bfloat16 = DType::bfloat16;
inline constexpr DType float32 = DType::float32;
inline constexpr DType float64 = DType::float64;

constexpr bool is_floating_point(DType dtype) { return dtype >= float16; }

/// Bytes in one element.
constexpr int64_t element_size(DType dtype) {
  constexpr uint64_t size_in_each_nibble = 0x8422842111;
  return static_cast<int64_t>((size_in_each_nibble >> (4 * static_cast<int>(dtype))) & 0xF);
}

/// The dtype of an op on tensors of these two dtypes, by PyTorch's rules.
constexpr DType promote_types(DType a, DType b) {
  const DType low = a < b ? a : b;
  const DType high = a < b ? b : a;
  if (low == uint8 && high == int8) return int16;
  if (low == float16 && high == bfloat16) return float32;
  return high;
}

/// The name, such as "float32".
std::string to_string(DType dtype);
std::ostream& operator<<(std::ostream& stream, DType dtype);

namespace detail {

template <class T>
constexpr DType find_dtype() {
  if constexpr (std::is_same_v<T, bool>) {
    return bool_;
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    return uint8;
  } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
    return sizeof(T) == 1 ? int8 : sizeof(T) == 2 ? int16 : sizeof(T) == 4 ? int32 : int64;
  } else if constexpr (std::is_same_v<T, Float16>) {
    return float16;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return bfloat16;
  } else {
    static_assert(std::is_same_v<T, float> || std::is_same_v<T, double>,
                  "spool has no dtype for this type: use bool, uint8_t, a signed integer, float "
                  "or double");
    return sizeof(T) == 4 ? float32 : float64;
  }
}

}  // namespace detail

/// The dtype that holds the C++ type T.
template <class T>
inline constexpr DType dtype_of = detail::find_dtype<std::remove_cv_t<T>>();

}  // namespace spool
