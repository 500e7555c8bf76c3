#pragma once

// The options structs of Tensor's members. New fields go last, so that old programs still compile.

#include <spool/tensor/device.h>
#include <spool/tensor/dtype.h>

#include <optional>

namespace spool {

/// For the functions that make a tensor.
struct TensorOptions {
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
  bool requires_grad = false;
};

struct BackwardOptions {
  /// Keeps the saved values for another pass. Unset, it follows `create_graph`.
  std::optional<bool> retain_graph = {};
  /// Records the pass itself, so that its gradients can be differentiated.
  bool create_graph = false;
};

/// Every reduction over axes takes `{.keepdim = true}`, which keeps them with size 1.
struct ReduceOptions {
  bool keepdim = false;
};

struct VarianceOptions {
  /// The divisor is the count minus this: 1 for the sample variance, 0 for the population's.
  double correction = 1;
  bool keepdim = false;
};

struct TopkOptions {
  int64_t dim = -1;
  bool largest = true;
  bool sorted = true;
};

}  // namespace spool
