#pragma once

// Calls a user's function and differentiates its result. The files of this folder share it.

#include <spool/ops/derivatives/derivatives.h>

#include <vector>

namespace spool::detail {

/// `f` as a function of a list of one tensor. It refers to `f`, which must outlive it.
FunctionOfMany of_many(const FunctionOfOne& f);

std::vector<Tensor> to_tensors(TensorList list);

/// `f(inputs)`. Throws unless the result is a floating tensor.
Tensor call_checked(const char* op, const FunctionOfMany& f, const std::vector<Tensor>& inputs);

/// The gradient of the seeded `outputs` for each input: zeros where there is no path between them.
std::vector<Tensor> pull_back(const std::vector<Tensor>& outputs, const std::vector<Tensor>& seeds,
                              const std::vector<Tensor>& inputs, bool create_graph);

/// For each input, a matrix with a row for each element of `output`.
std::vector<Tensor> jacobian_matrices(const char* op, const Tensor& output,
                                      const std::vector<Tensor>& inputs, bool create_graph);

}  // namespace spool::detail
