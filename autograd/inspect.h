#pragma once

#include <spool/tensor/tensor.h>

#include <string>

namespace spool {

/// The entries that led to `x`, oldest first and one to a line, such as
/// `%2 = mul(%0, %1) : float32 [3]`. An input that needs no gradient is `_`.
std::string tape_to_string(const Tensor& x);

/// The same as a Graphviz graph, for `dot -Tsvg`.
std::string tape_to_dot(const Tensor& x);

namespace detail {
/// The op that made `x`, which is not a leaf.
const char* last_op(const Tensor& x);
}  // namespace detail

}  // namespace spool
