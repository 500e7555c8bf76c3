#pragma once

#include <spool/nn/visitor.h>
#include <spool/tensor/tensor_impl.h>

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
};

/// Every tensor of `module`. It throws if two have the same key.
std::vector<Member> members_of(nn::ModuleRef module);

/// Equal for tied weights, and different for weights that only have equal values.
inline const void* identity(const Tensor& tensor) { return &impl_of(tensor); }

/// A leaf of a module, and the memory, dtype and device that it is to have.
struct Replacement {
  Tensor leaf;
  Tensor data;
};

/// Changes every leaf or, if memory runs out, none. Each keeps its identity and its gradient.
void replace_leaves(const std::vector<Replacement>& replacements);

/// As written in the source, without namespaces.
std::string type_name(const std::type_info& type);

}  // namespace spool::detail
