#pragma once

#include <spool/tensor/dtype.h>

namespace spool::detail {

/// Calls `visitor.template operator()<T>()` with the C++ type of `dtype`:
/// `dispatch(x.dtype, [&]<class T>() { ... })`.
template <class Visitor>
constexpr decltype(auto) dispatch(DType dtype, Visitor&& visitor) {
  // clang-format off
  switch (dtype) {
    case bool_:    return visitor.template operator()<bool>();
    case uint8:    return visitor.template operator()<uint8_t>();
    case int8:     return visitor.template operator()<int8_t>();
    case int16:    return visitor.template operator()<int16_t>();
    case int32:    return visitor.template operator()<int32_t>();
    case int64:    return visitor.template operator()<int64_t>();
    case float16:  return visitor.template operator()<Float16>();
    case bfloat16: return visitor.template operator()<BFloat16>();
    case float32:  return visitor.template operator()<float>();
    default:       return visitor.template operator()<double>();
  }
  // clang-format on
}

constexpr bool is_half(DType dtype) { return dtype == float16 || dtype == bfloat16; }

/// The type that arithmetic on `dtype` is done in: narrow types widen to int32 or float32.
constexpr DType compute_type(DType dtype) {
  if (is_half(dtype)) return float32;
  return dtype > bool_ && dtype < int32 ? int32 : dtype;
}

}  // namespace spool::detail
