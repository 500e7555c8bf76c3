#pragma once

// For ops that are composed of others. Float16 and bfloat16 have neither the range nor the
// precision for the steps in between, so those are done in float32.

#include <spool/ops/copy.h>
#include <spool/tensor/dispatch.h>

#include <functional>
#include <utility>
#include <vector>

namespace spool::detail {

inline bool holds_halves(const Tensor& x) { return x.defined() && is_half(x.dtype()); }

/// A half as float32, and any other tensor as it is.
inline Tensor in_float32(const Tensor& x) { return holds_halves(x) ? to(x, float32) : x; }

/// `with_halves_widened`, for inputs of which some are halves.
Tensor record_recomputed(const char* op, DType dtype, const std::vector<Tensor>& inputs,
                         std::function<Tensor(const std::vector<Tensor>&)> steps);

/// `steps(inputs...)` as `dtype`, with each half among the inputs widened to float32. If there is
/// one, the tape keeps only the inputs and the backward pass runs the steps again, so they must
/// capture no tensor and draw no random numbers. An input may be undefined.
template <class Steps, class... Tensors>
Tensor with_halves_widened(const char* op, DType dtype, const Steps& steps,
                           const Tensors&... inputs) {
  if (!(holds_halves(inputs) || ...)) return to(steps(inputs...), dtype);
  return [&]<size_t... I>(std::index_sequence<I...>) {
    return record_recomputed(op, dtype, {inputs...}, [steps](const std::vector<Tensor>& wide) {
      return steps(wide[I]...);
    });
  }
  (std::index_sequence_for<Tensors...>());
}

}  // namespace spool::detail
