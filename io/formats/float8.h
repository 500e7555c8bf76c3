#pragma once

// The 8-bit floats, which spool reads as bfloat16. That holds every value of each exactly.

#include <spool/tensor/half.h>

#include <array>
#include <cstdint>

namespace spool::detail::io {

/// Named by their bits of exponent and mantissa. "fn" has no infinities, "uz" has its only NaN in
/// place of -0, and "u" has no sign.
enum class Float8 : uint8_t { e4m3fn, e4m3fnuz, e5m2, e5m2fnuz, e8m0fnu };

using Float8Values = std::array<BFloat16, 256>;
/// What each byte stands for.
const Float8Values& values_of(Float8 format);

}  // namespace spool::detail::io
