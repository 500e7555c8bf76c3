#pragma once

// Weights of 8 bits, for inference and for training adapters beside them.

#include <spool/nn/visitor.h>

#include <string>
#include <vector>

namespace spool::nn {

struct QuantizeOptions {
  /// The keys of modules to leave as they are, such as "lm_head". A `*` stands for any text.
  std::vector<std::string> exclude = {};
};

/// Replaces the `weight` of each Linear by a frozen `quantized` one, and that of an Embedding which
/// is tied to it. A weight that is tied to anything else stays as it is. An error leaves the module
/// unchanged.
void quantize(ModuleRef module, const QuantizeOptions& options = {});

/// What a layer holds in place of its `weight`, which `quantize` makes undefined.
struct QuantizedWeight {
  /// The weight that this stands for.
  Tensor dequantize(DType dtype = float32) const;

  /// int8, in the shape of the weight.
  Tensor values;
  /// One for each 64 values of a row.
  Tensor scales;
};

}  // namespace spool::nn
