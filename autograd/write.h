#pragma once

// How an op that overwrites a tensor goes on the tape. Most need only `copy_`, which uses this.

#include <spool/autograd/record.h>

namespace spool::detail {

/// Call it before writing to `target`. It throws if autograd forbids the write, and returns whether
/// the write must be recorded: whether `target` or one of `sources` requires grad.
bool begin_write(const char* op, const Tensor& target, TensorList sources);

/// Call it after the write. `inputs` may hold `target`, which then stands for its old values.
/// `rule` is a callable of `Step&` that only moves the gradient, which for a half may be wider.
void record_write(const char* op, const Tensor& target, TensorList inputs, TensorList saved,
                  RuleRef rule);

/// Makes `leaf` hold the memory, shape, dtype and device of `data`, while every
/// handle to it stays valid. Its gradient is the caller's to move.
void replace_data(const Tensor& leaf, const Tensor& data);

}  // namespace spool::detail
