#pragma once

#include <spool/tensor/tensor.h>

#include <optional>
#include <vector>

namespace spool {

struct GradOptions {
  /// A seed for each output. An output of one element needs none.
  std::vector<Tensor> grad_outputs = {};
  /// Keeps the saved values for another pass. Unset, it follows `create_graph`.
  std::optional<bool> retain_graph = {};
  /// Records the pass itself, so that its results can be differentiated.
  bool create_graph = false;
  /// Gives an undefined tensor, and no error, for an input that the outputs do not depend on.
  bool allow_unused = false;
};

/// Adds the gradient of `output` to each leaf's `grad()`.
void backward(const Tensor& output, const Tensor& seed = {}, const BackwardOptions& options = {});

/// The gradient of `output` with respect to each input. No tensor's `grad()` changes.
std::vector<Tensor> grad(const Tensor& output, TensorList inputs, const GradOptions& options = {});
/// The same for the sum of several outputs.
std::vector<Tensor> grad(TensorList outputs, TensorList inputs, const GradOptions& options = {});

}  // namespace spool
