#pragma once

#include <spool/nn/module.h>
#include <spool/tensor/tensor_impl.h>

#include <optional>
#include <string>
#include <vector>

namespace spool::detail {

/// One visit of a tensor.
struct Member {
  std::string key;
  Tensor tensor;
  bool is_parameter = false;
  bool is_saved = false;
  /// Whether an earlier member is the same tensor.
  bool is_repeat = false;
  bool is_running_statistic = false;
  /// Whether it belongs to one of the convolution layers.
  bool is_of_convolution = false;
  /// Set while it is a lazy parameter without values: see `Visitor::lazy_parameter`.
  std::optional<Shape> lazy_shape = {};
};

/// Whether a lazy parameter is yet to get its shape.
inline bool is_placeholder(const Tensor& parameter) {
  return parameter.defined() && parameter.numel() == 0 && parameter.ndim() == 1;
}

/// Every tensor of `module`. It throws if two have the same key.
std::vector<Member> members_of(nn::ModuleRef module);

/// Equal for tied weights, and different for weights that only have equal values.
inline const void* identity(const Tensor& tensor) { return &impl_of(tensor); }

/// A leaf of a module, and the memory, shape, dtype and device that it is to have.
struct Replacement {
  Tensor leaf;
  Tensor data;
};

/// Changes every leaf or, if memory runs out, none. Each keeps its identity and its gradient.
void replace_leaves(const std::vector<Replacement>& replacements);

/// Gives the lazy parameters of `module` their shapes in `state`, and no values. Returns what
/// undoes that.
std::vector<Replacement> shape_lazy_parameters(nn::ModuleRef module, const TensorMap& state,
                                               const nn::LoadOptions& options);

/// As written in the source, without namespaces.
std::string type_name(const std::type_info& type);

}  // namespace spool::detail
