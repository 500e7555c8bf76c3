#pragma once

// Every operand of these kernels is contiguous. `x`, `y` and their gradients are matrices with
// elements, of one floating dtype, and the other operands have its `compute_type`. Variances are
// biased, rstd is 1 / sqrt(variance + eps), and both must stay accurate when the mean is far from
// zero. Operands marked ? may be absent.

#include <spool/backends/family.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// Normalises each row of `x`: y = (x - mean) * rstd * weight + bias. `mean` and `rstd` have an
/// element for each row, and `weight` and `bias` one for each column.
///
///   forward   outputs: y, mean, rstd                        inputs: x, weight?, bias?
///   backward  outputs: grad_x?, grad_weight?, grad_bias?    inputs: grad_y, x, mean, rstd, weight?
struct LayerNorm {
  Pass pass = Pass::forward;
  double eps = 0;
  /// False takes the mean to be 0, as RMS norm does.
  bool centers = true;
};

/// Normalises each column of `x`. Every vector has an element for each column.
///
///   forward, training   outputs: y, mean, rstd, running_mean?, running_var?
///                       inputs: x, weight?, bias?
///   forward, otherwise  outputs: y, mean, rstd
///                       inputs: x, weight?, bias?, running_mean, running_var
///   backward            as for LayerNorm
///
/// In training there are at least two rows, and the running statistics move by `momentum` towards
/// the mean and the unbiased variance. Otherwise they stand in for the batch's, so that
/// grad_x is just grad_y * weight * rstd.
struct BatchNorm {
  Pass pass = Pass::forward;
  bool training = false;
  double momentum = 0;
  double eps = 0;
};

/// BatchNorm along the middle axis, where `x`, `y` and their gradients are [N, C, pixels]. Where a
/// backend lacks it, the op moves the channels last.
struct PlanarBatchNorm : BatchNorm {};

/// Normalises each group of neighbouring channels in each sample. The operands are those of
/// LayerNorm. `x`, `y` and their gradients are [N, C, pixels] or [N, pixels, C], `weight` and
/// `bias` are [C], and the rest are [N, C]. Where a backend lacks it, the op uses LayerNorm.
struct GroupNorm {
  Pass pass = Pass::forward;
  bool channels_last = false;
  int64_t groups = 1;
  double eps = 0;
};

}  // namespace kernel

namespace cpu {
void run(const kernel::LayerNorm& kernel, const Operands& operands);
void run(const kernel::BatchNorm& kernel, const Operands& operands);
void run(const kernel::PlanarBatchNorm& kernel, const Operands& operands);
void run(const kernel::GroupNorm& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::GroupNorm> descriptor<kernel::GroupNorm> = {.name = "GroupNorm",
                                                                                .on_cpu = cpu::run};

template <>
inline constexpr Descriptor<kernel::LayerNorm> descriptor<kernel::LayerNorm> = {.name = "LayerNorm",
                                                                                .on_cpu = cpu::run};

template <>
inline constexpr Descriptor<kernel::BatchNorm> descriptor<kernel::BatchNorm> = {
    .name = "BatchNorm", .on_cpu = cpu::run, .updates = [](const kernel::BatchNorm& kernel) {
      constexpr UpdatedOutputs running_statistics = {3};
      return kernel.pass == kernel::Pass::forward ? running_statistics : no_outputs;
    }};

template <>
inline constexpr Descriptor<kernel::PlanarBatchNorm> descriptor<kernel::PlanarBatchNorm> = {
    .name = "PlanarBatchNorm",
    .on_cpu = cpu::run,
    .updates = [](const kernel::PlanarBatchNorm& kernel) {
      return descriptor<kernel::BatchNorm>.updates(kernel);
    }};

}  // namespace spool::detail
