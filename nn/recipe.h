#pragma once

#include <spool/backends/kernels/optimizer.h>

#include <array>

namespace spool::detail {

/// What an optimiser's options come to at one step.
struct Recipe {
  kernel::OptimizerStep kernel;
  /// The names of the kernel's states, in its order.
  std::array<const char*, kernel::OptimizerStep::max_states> state_names = {};
  /// What every element of a new state holds.
  double initial_state = 0;
};

}  // namespace spool::detail
