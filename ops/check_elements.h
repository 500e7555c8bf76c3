#pragma once

// Checks of the values in a tensor. They wait for those values.

#include <spool/tensor/tensor.h>

#include <string_view>

namespace spool::detail {

/// Throws unless `valid`, to whose shape `x` broadcasts, is true everywhere. The message names the
/// first element of `x` where it is not: "op: `name` is -1 at [2]; it must be `requirement`".
void check_elements(const char* op, std::string_view name, const Tensor& x, const Tensor& valid,
                    std::string_view requirement);

// The same for the usual ranges, none of which has NaN or an infinity.
void check_finite(const char* op, std::string_view name, const Tensor& x);
void check_positive(const char* op, std::string_view name, const Tensor& x);
void check_not_negative(const char* op, std::string_view name, const Tensor& x);
void check_unit_interval(const char* op, std::string_view name, const Tensor& x);

}  // namespace spool::detail
