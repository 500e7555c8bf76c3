#pragma once

#include <functional>
#include <string>
#include <vector>

#include "side.h"

namespace bench {

/// The work that is timed. What it returns on its third call is checked.
using Step = std::function<Tensor()>;

/// Registers a case named "group/what". `make` builds its inputs, untimed, and returns its step.
struct Case {
  enum class Result { exact, standard_normal };
  Case(const std::string& name, std::function<Step()> make, Result result = Result::exact);
};

/// The size to use for a stated one: itself, or an odd size near it under --odd.
int64_t sized(int64_t size);

/// float32 values in [-`scale`, `scale`). The nth input of a case is the same on both sides.
Tensor input(const std::vector<int64_t>& shape, double scale = 1);
/// int64 values from 0 to `limit` - 1.
Tensor indices(const std::vector<int64_t>& shape, int64_t limit);
/// An input that requires grad, scaled for a layer with the last axis as its fan-in.
Tensor parameter(const std::vector<int64_t>& shape);

}  // namespace bench
