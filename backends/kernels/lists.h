#pragma once

// Kernels over any number of real floating tensors, each with its own dtype, shape and strides.
// They save a GPU a launch for each tensor, and the CPU has none of them. See `try_launch_list`.

#include <spool/backends/kernels/optimizer.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// Writes every element of every output.
struct ListMap {
  enum class Kind : uint8_t {
    /// With `value`.
    fill,
    /// From the input of the same index, which has its shape and dtype.
    copy,
    /// Multiplies by `value`, or if there is an input by its one element.
    scale,
    /// To the range from -`value` to `value`. NaN stays.
    clamp
  };

  Kind kind = Kind::fill;
  double value = 0;
};

/// The p-norm of all the elements of the inputs, of which there is at least one, as one float32 or
/// float64. `p` is positive, and may be infinite. It is NaN if any element is.
struct ListNorm {
  double p = 2;
};

/// An OptimizerStep for each of n parameters. Each has `outputs_each` outputs, the parameter and
/// then its states, and one input, its gradient. The states of one parameter share a layout. The
/// last input is on the host, and holds the bytes of the n OptimizerSteps.
struct ListStep {
  static constexpr int outputs_each = 1 + OptimizerStep::max_states;
};

}  // namespace kernel

template <>
inline constexpr Descriptor<kernel::ListMap> descriptor<kernel::ListMap> = {
    .name = "ListMap",
    .on_cpu = nullptr,
    .cpu_dtypes = [](DType) { return false; },
    .updates =
        [](const kernel::ListMap& map) {
          using Kind = kernel::ListMap::Kind;
          return map.kind == Kind::fill || map.kind == Kind::copy ? no_outputs : all_outputs;
        }};

template <>
inline constexpr Descriptor<kernel::ListNorm> descriptor<kernel::ListNorm> = {
    .name = "ListNorm", .on_cpu = nullptr, .cpu_dtypes = [](DType) { return false; }};

template <>
inline constexpr Descriptor<kernel::ListStep> descriptor<kernel::ListStep> = {
    .name = "ListStep",
    .on_cpu = nullptr,
    .cpu_dtypes = [](DType) { return false; },
    .updates = [](const kernel::ListStep&) { return all_outputs; }};

}  // namespace spool::detail
