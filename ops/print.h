#pragma once

#include <spool/tensor/tensor.h>

#include <functional>
#include <string>

namespace spool::detail {

/// The tensor as `to_string` lays it out, with each element written by `write`, which gets a
/// double, an integer or a bool according to the dtype.
std::string to_string_with(const Tensor& x, const std::function<std::string(const Scalar&)>& write);

}  // namespace spool::detail
