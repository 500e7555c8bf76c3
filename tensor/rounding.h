#pragma once

#include <cstdint>

namespace spool::detail {

constexpr int64_t ceil_div(int64_t size, int64_t unit) { return (size + unit - 1) / unit; }
constexpr int64_t round_up(int64_t size, int64_t unit) { return ceil_div(size, unit) * unit; }

}  // namespace spool::detail
