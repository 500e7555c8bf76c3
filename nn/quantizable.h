#pragma once

// What the layers, load_state_dict and WeightAverage need to know of `quantize`.

#include <spool/nn/quantize.h>

#include <string_view>

namespace spool::detail {

/// What the key of a weight's 8-bit values adds to its own.
inline constexpr std::string_view quantized_suffix = "_int8";

/// The members of a layer that `quantize` changes.
struct Quantizable {
  Tensor* weight;
  nn::QuantizedWeight* quantized;
  /// An Embedding's record of its dtype. Null for a Linear.
  Tensor* dtype_holder = nullptr;
  /// Whether the layer is yet to get its shape.
  bool is_lazy = false;

  bool is_quantized() const { return !weight->defined() && quantized->values.defined(); }
  /// Tells `quantize`, if `v` is its visitor, that the next tensor is this layer's weight.
  void announce(nn::Visitor& v) const;
  /// Announces the weight, and visits it in the form that it has.
  void visit(nn::Visitor& v) const;
};

/// A number that rises whenever `quantize` takes `weight` from a layer.
int64_t last_quantization(const Tensor& weight);

}  // namespace spool::detail
