#pragma once

#include <spool/backends/family.h>
#include <spool/tensor/dispatch.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// out = softmax(scale * query @ key^T + mask) @ value, without storing the whole of the scores.
/// It computes in float32. Where a backend lacks it, the op uses matmul and softmax.
///
///   forward   outputs: out, statistics    inputs: query, key, value, mask (optional)
///   backward  outputs: grad_query, grad_key, grad_value
///             inputs: query, key, value, mask (optional), out (optional), statistics, grad_out
///
/// `query` is [B, H, L, E], `key` [B, H, S, E], `value` [B, H, S, V], `out` [B, H, L, V] and `mask`
/// [B, H, L, S]. None is empty. Their last axis has stride 1, and the others any stride.
/// `statistics` is a contiguous [B, H, L, 2]: each row's peak score and the inverse of its sum,
/// kept apart so that adding a huge mask cannot round the sum away. A fully masked row gives
/// zeros. `statistics` is float32, `mask` is float32 or a half, and so, all alike, are the rest.
/// `out` saves the backward pass some work, but as a half it is too coarse for that.
struct Attention {
  /// Up to this many queries, the forward pass is still fast, but the backward pass leaves most of
  /// each vector idle.
  static constexpr int64_t few_queries = 3;

  Pass pass = Pass::forward;
  /// Query `i` sees only the keys up to and including `i`.
  bool causal = false;
  double scale = 1;
};

}  // namespace kernel

namespace cpu {
void run(const kernel::Attention& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::Attention> descriptor<kernel::Attention> = {
    .name = "Attention",
    .on_cpu = cpu::run,
    .cpu_dtypes = [](DType dtype) { return dtype == float32 || is_half(dtype); },
    .cost =
        [](const kernel::Attention&, const Operands& operands) {
          const auto keys = static_cast<double>(operands.in(1).shape[2]);
          return Cost{operands.largest(), 1 + keys / 16};
        }};

}  // namespace spool::detail
