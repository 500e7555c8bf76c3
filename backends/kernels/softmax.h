#pragma once

#include <spool/backends/family.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// Softmax along the middle axis of [outer, length, inner]. Every operand is contiguous, has that
/// many elements, and has one floating dtype. Halves are computed in float32.
///
/// forward:  in(0) is x. out = exp(x - max) / sum, or with `log`, (x - max) - log(sum). A line that
///           holds NaN or +inf, or nothing but -inf, comes out all NaN.
/// backward: in(0) is the gradient g and in(1) the forward result y.
///           out = y * (g - sum(g * y)), or with `log`, g - exp(y) * sum(g).
///           Rounded to a half, a line's probabilities no longer add up to 1, which would leave an
///           error larger than a small gradient. There the sum is divided by their total.
struct Softmax {
  Pass pass = Pass::forward;
  bool log = false;
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

/// Cross entropy against class indices. in(0) is the logits, [rows, classes] of a floating dtype,
/// and in(1) is `rows` int64 targets. Both sizes are at least 1, and every operand is contiguous.
/// The logits' gradient has their dtype, and the losses, their gradient and the count have its
/// `compute_type`.
///
/// A row's loss is -log_softmax(row)[target]. Where the target is `ignore_index` the loss and the
/// gradient are 0, whatever the row holds. Any other target outside [0, classes) is an error that
/// names the op, the target and `classes`; a GPU reports it at the next wait.
///
/// forward:  out(0) is each row's loss, or with a reduction one element. For `mean`, out(1) is one
///           element that gets the count of rows not ignored, and out(0) = sum / count.
/// backward: in(2) is the gradient g of out(0), and for `mean` in(3) is that count.
///           out(0) = (softmax(row) - one_hot(target)) * g / count.
struct CrossEntropy {
  enum class Reduction : uint8_t { none, mean, sum };

  Pass pass = Pass::forward;
  Reduction reduction = Reduction::mean;
  int64_t ignore_index = -100;
};

}  // namespace kernel

namespace cpu {
void run(const kernel::Softmax& kernel, const Operands& operands);
void run(const kernel::CrossEntropy& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::Softmax> descriptor<kernel::Softmax> = {
    .name = "Softmax", .on_cpu = cpu::run, .aliasing = Aliasing::exact};

template <>
inline constexpr Descriptor<kernel::CrossEntropy> descriptor<kernel::CrossEntropy> = {
    .name = "CrossEntropy", .on_cpu = cpu::run};

}  // namespace spool::detail
