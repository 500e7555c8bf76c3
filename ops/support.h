#pragma once

// Includes and helpers for the files that define ops. Each op checks, launches and records.

#include <spool/autograd/record.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/index.h>
#include <spool/tensor/make.h>

#include <vector>

namespace spool::detail {

/// What a rule with several inputs returns.
using Gradients = std::vector<Tensor>;

/// The shape without the copy that `shape()` makes.
inline const Shape& shape_of(const Tensor& x) { return impl_of(x).shape; }

/// Applies `options.requires_grad` to a tensor that was just made.
Tensor finish_creation(Tensor x, const TensorOptions& options);

void check_floating(const char* op, const Tensor& x);

/// For a rule that uses `x` only in the gradient of `user`: `x` if `user` requires grad, and
/// otherwise an undefined tensor, so that `x` is neither kept alive nor checked for writes.
const Tensor& needed_by(const Tensor& user, const Tensor& x);

/// Throws unless a `result` of this shape and dtype may be written to `out`.
void check_out(const char* op, const Tensor& out, const Shape& shape, DType dtype);
/// The _out form of an op whose kernel cannot write to `out`: checks `out` and copies `result`
/// there.
Tensor write_out(const char* op, const Tensor& out, const Tensor& result);

/// `copy_` and `fill_` in one, under another op's name.
void assign(const char* op, const Tensor& target, const Operand& value);

/// The view of `x` with one axis reversed.
Tensor reversed(const Tensor& x, int64_t axis);

}  // namespace spool::detail
