#pragma once

// What the layers and load_state_dict need to know of `quantize`.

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

  bool is_quantized() const { return !weight->defined() && quantized->values.defined(); }
  /// Visits the weight in the form that it has.
  void visit(nn::Visitor& v) const;
};

}  // namespace spool::detail
