#pragma once

#include <spool/backends/kernels/elementwise.h>
#include <spool/backends/kernels/reduce.h>

#include <cstdint>
#include <span>

namespace spool::detail {
namespace kernel {

/// One elementwise op of a fused pass. It gives the bits that its own Map or Copy would.
struct FusedStep {
  /// The `formula` of a step that converts its one source, as a Copy does.
  static constexpr int cast = -1;

  struct Source {
    enum class Kind : uint8_t { constant, input, step };

    Kind kind = Kind::constant;
    /// Which of the pass's inputs, or which earlier step.
    uint8_t index = 0;
  };

  /// It cannot fail on its values.
  Map map;
  DType dtype = float32;
  Source sources[Map::max_arity] = {};
  /// Which of the pass's outputs gets its values, or -1.
  int8_t output = -1;
};

/// Runs the steps at each position of the outputs, which have one shape and any strides. An input
/// has that shape too, or no axes. It may be exactly an output, and then gives its old values.
///
/// The steps are borrowed, so it must not be queued.
struct Fused {
  static constexpr int max_steps = 96;
  /// Of inputs and outputs together.
  static constexpr int max_operands = 24;

  std::span<const FusedStep> steps;
};

/// A Reduce of the values of the last step, which are not stored. `values` says how they would have
/// lain in memory: densely, and in the inputs' shape. No step has an output.
struct FusedReduce {
  Fused program;
  const View* values;
  Reduce reduce;
};

}  // namespace kernel

namespace cpu {
void run(const kernel::Fused& kernel, const Operands& operands);
void run(const kernel::FusedReduce& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::Fused> descriptor<kernel::Fused> = {
    .name = "Fused", .on_cpu = cpu::run, .aliasing = Aliasing::exact};

template <>
inline constexpr Descriptor<kernel::FusedReduce> descriptor<kernel::FusedReduce> = {
    .name = "FusedReduce", .on_cpu = cpu::run};

}  // namespace spool::detail
