#pragma once

#include <spool/tensor/dtype.h>

#include <cstddef>
#include <cstdint>

namespace spool::detail::cpu {

/// Packed complex numbers, or real ones of the same precision.
struct ComplexRowInput {
  const std::byte* data;
  bool is_real;
};

/// No vector has more lanes.
inline constexpr int64_t complex_row_unit = 16;

/// One formula over packed elements, whose `count` is a multiple of `complex_row_unit`. A result
/// that is not complex is written as a real number of the same precision.
using ComplexRow = void (*)(std::byte* out, const ComplexRowInput* in, int64_t count);

ComplexRow complex_row(int formula, DType compute);

}  // namespace spool::detail::cpu
