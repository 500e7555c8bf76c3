#pragma once

// What the tests of reductions and of scans share.

#include <spool/spool.h>

#include <cmath>
#include <functional>
#include <vector>

#include "tests/support/op_table.h"

namespace spool::test {

using Doubles = std::vector<double>;

inline Doubles gradient(const Doubles& values, const std::function<Tensor(const Tensor&)>& op) {
  const Tensor x = tensor(values, {.device = test_device(), .requires_grad = true});
  op(x).sum().backward();
  return x.grad().to_vector<double>();
}

/// Factors near ±1, whose product stays in range however many they are. They do not repeat, or
/// their roundings would all go one way.
inline void bring_near_one(Arrays& x) {
  const double spread = 0.5 / std::sqrt(x[0].numel());
  Random random(x[0].numel());
  for (double& value : x[0].values)
    value = std::copysign(1 + random.uniform(-spread, spread), value);
}

}  // namespace spool::test
