#pragma once

// What a backend can do so that no op gives it a float32 copy of halves. The CPU has neither of
// these families.

#include <spool/backends/kernels/softmax.h>

namespace spool::detail {
namespace kernel {

/// It is never launched. A backend that has it also takes these forms of other families:
///
///   Softmax     for a half x, y and its gradient may be float32
///   Pooling     an average of halves may be written as float32, and one of float32 as halves
///   the norms   a parameter, its gradient or a running statistic may have the dtype of x
///   GroupNorm   planes of any size. The parameters' gradients are [C], and forward may have a
///               fourth output, [N, C], for the unbiased variances
struct MixedPrecision {};

/// CrossEntropy with a weight for each class in in(4), if that is present, and label smoothing. A
/// mean divides by the total weight of the targets. If in(1) is floating, it holds probabilities in
/// the shape of the logits, and a mean divides by the rows. An ignored row has a gradient of 0,
/// whatever it holds.
///
/// Those probabilities, the weights, the losses and their gradient may each have any dtype that
/// has the `compute_type` of the logits.
struct WeightedCrossEntropy : CrossEntropy {
  double smoothing = 0;
};

}  // namespace kernel

template <>
inline constexpr Descriptor<kernel::MixedPrecision> descriptor<kernel::MixedPrecision> = {
    .name = "MixedPrecision", .on_cpu = nullptr, .cpu_dtypes = [](DType) { return false; }};

template <>
inline constexpr Descriptor<kernel::WeightedCrossEntropy> descriptor<kernel::WeightedCrossEntropy> =
    {.name = "WeightedCrossEntropy", .on_cpu = nullptr, .cpu_dtypes = [](DType) { return false; }};

}  // namespace spool::detail
