#pragma once

// Tensors that have memory and no values, such as a weight that is yet to be loaded.

#include <spool/tensor/tensor.h>

#include <string>

namespace spool::detail {

/// Until something writes the whole storage of `x`, reading it or writing a part of it throws an
/// Error with the op's name and `message`.
void mark_unset(const Tensor& x, std::string message);
bool is_unset(const Tensor& x);

}  // namespace spool::detail
