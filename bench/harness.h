#pragma once

// How a case is written against a tensor library.

#include <functional>
#include <string>

#include "runner.h"
#include "side.h"

namespace bench {

/// The work that is timed. What it returns on its third call is checked.
using Step = std::function<Tensor()>;

/// Registers a case named "group/what". `make` builds its inputs, untimed, and returns its step.
struct Case {
  Case(const std::string& name, std::function<Step()> make, Result result = Result::exact);
};

/// The work that is timed, for a case with several results. Those of its first call are checked.
using StepOfMany = std::function<Tensors()>;

/// As `Case`. `tolerance` raises the one that follows from the results' dtypes.
void add_case_of_many(const std::string& name, std::function<StepOfMany()> make,
                      Result result = Result::exact, double tolerance = 0);

/// Each of these adds its groups, after the flags have set the sizes.
void add_table_cases();
void add_formula_cases();
void add_layer_cases();
void add_optimizer_cases();
/// These add the cases that only a GPU runs.
void add_large_products();
void add_long_attention();
void add_long_gpt();

/// Values in [-`scale`, `scale`): float32, or bfloat16 in a bfloat16 form. The nth input of a case
/// is the same on both sides.
Tensor input(const Sizes& shape, double scale = 1);
/// int64 values from 0 to `limit` - 1.
Tensor indices(const Sizes& shape, int64_t limit);
/// An input that requires grad, scaled for a layer with the last axis as its fan-in.
Tensor parameter(const Sizes& shape);

/// States that a step makes `outputs` sums of `depth` products, `passes` times. A layer in training
/// has three passes, or two if its input needs no gradient.
inline void state_products(int64_t outputs, int64_t depth, int passes = 1) {
  stated_work.flops += static_cast<double>(2 * outputs * depth * passes);
}

}  // namespace bench
