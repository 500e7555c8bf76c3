#pragma once

#include <spool/backends/family.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// Updates a parameter in one pass, by a formula of backends/math/optimizer_formulas.h.
///
/// out(0) is the parameter and out(1)... are the method's `state_count` states; all are read and
/// written. in(0) is the gradient. All are dense with one layout, so they are walked as flat
/// arrays. The gradient has the parameter's floating dtype, and the states its compute type:
/// float32 for a half, which cannot hold the square of a small gradient.
struct OptimizerStep {
  /// Beside each are its states, by PyTorch's names.
  enum class Method : uint8_t {
    sgd,
    sgd_momentum,      // momentum_buffer
    adagrad,           // sum
    rmsprop,           // square_avg
    rmsprop_momentum,  // square_avg, momentum_buffer
    rmsprop_centered,  // square_avg, momentum_buffer, grad_avg
    adadelta,          // square_avg, acc_delta
    adam,              // exp_avg, exp_avg_sq
    amsgrad            // exp_avg, exp_avg_sq, max_exp_avg_sq
  };
  static constexpr int max_states = 3;

  Method method = Method::sgd;
  bool nesterov = false;
  /// With Adagrad's decay or Adam's first bias correction in it.
  double lr = 0;
  /// This much of the parameter is added to its gradient.
  double weight_decay = 0;
  /// Adam first multiplies the parameter by this, which is AdamW's decay.
  double shrink = 1;
  /// How much of the momentum or running mean is kept, and how much of the gradient joins it.
  double momentum = 0;
  double gain = 1;
  /// How much of a running mean of squares is kept.
  double smoothing = 0;
  /// Adam multiplies the root of that mean by this, its second bias correction.
  double root_scale = 1;
  double eps = 0;
};

constexpr int state_count(OptimizerStep::Method method) {
  constexpr int counts[] = {0, 1, 1, 1, 2, 3, 2, 2, 3};
  return counts[static_cast<int>(method)];
}

}  // namespace kernel

namespace cpu {
void run(const kernel::OptimizerStep& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::OptimizerStep> descriptor<kernel::OptimizerStep> = {
    .name = "OptimizerStep", .on_cpu = cpu::run, .updates = [](const kernel::OptimizerStep&) {
      return all_outputs;
    }};

}  // namespace spool::detail
