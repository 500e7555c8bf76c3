#pragma once

#include <spool/backends/family.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// Runs a recurrent cell over L steps of N sequences, with H hidden units and G gates. Where a
/// backend lacks it, the op composes each step.
///
///   forward   outputs: y, last_c (LSTM), previous?, kept?, gates
///             inputs: weight, bias?, h, c (LSTM), packed?
///   backward  outputs: grad_inputs, grad_h, grad_c (LSTM), grad_products (GRU)
///             inputs: weight, grad_y, grad_last_c (LSTM), previous, kept, gates
///
/// Every operand is contiguous and has elements. `weight` is [G * H, H] and `bias` [G * H]. The
/// states and their gradients are [N, H], and `y`, `previous` and `kept` are [L, N, H].
///
/// `weight`, `y` and `grad_y` have one floating dtype, and the others have its `compute_type`.
/// `packed` is what PackRecurrence made of the weight, which is then not read.
///
/// `gates` is [L, N, G * H], and on entry holds the projected inputs. For the backward pass, a
/// forward pass with `previous` stores there the h before each step, and in `gates` their
/// activations. `kept` then gets an LSTM's c before each step, or a GRU's product for its new gate.
///
/// `grad_inputs` is the gradient of the projected inputs, and `grad_products` that of
/// h weight^T + bias. They differ only in a GRU.
struct Recurrence {
  enum class Cell : uint8_t { tanh, relu, gru, lstm };

  Cell cell = Cell::tanh;
  Pass pass = Pass::forward;
};

/// Puts a weight in the order in which the forward pass reads it.
///
///   outputs: packed    inputs: weight
struct PackRecurrence {
  Recurrence::Cell cell = Recurrence::Cell::tanh;
};

constexpr int gate_count(Recurrence::Cell cell) {
  return cell == Recurrence::Cell::lstm ? 4 : cell == Recurrence::Cell::gru ? 3 : 1;
}

}  // namespace kernel

namespace cpu {
void run(const kernel::Recurrence& kernel, const Operands& operands);
void run(const kernel::PackRecurrence& kernel, const Operands& operands);
/// In elements.
int64_t packed_size(const kernel::PackRecurrence& kernel, int64_t hidden);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::Recurrence> descriptor<kernel::Recurrence> = {
    .name = "Recurrence",
    .on_cpu = cpu::run,
    .cpu_dtypes = is_floating_point,
    .updates =
        [](const kernel::Recurrence& kernel) {
          constexpr UpdatedOutputs gates = {4};
          return kernel.pass == kernel::Pass::forward ? gates : no_outputs;
        },
    .cost =
        [](const kernel::Recurrence&, const Operands& operands) {
          return Cost{operands.largest(), 4 + static_cast<double>(operands.in(0).shape[1]) / 32};
        }};

template <>
inline constexpr Descriptor<kernel::PackRecurrence> descriptor<kernel::PackRecurrence> = {
    .name = "PackRecurrence", .on_cpu = cpu::run, .nan_source = [](const kernel::PackRecurrence&) {
      return NanSource::copied;
    }};

}  // namespace spool::detail
