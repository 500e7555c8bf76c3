#pragma once

#include <spool/tensor/tensor.h>

namespace spool::detail {

/// `assign`, for a `value` that may have been `computed_from_target`. If it was, the target's old
/// values get their gradient through it, and need no zeros of their own.
void overwrite(const char* op, const Tensor& target, const Operand& value,
               bool computed_from_target);

}  // namespace spool::detail
