#pragma once

#include "spool_mex.h"

namespace spool::detail {

/// An option with a number for each dimension. One number stands for the first two.
inline Shape per_dimension(const mex::Call& call, int position, const std::string& name,
                           int64_t least) {
  const mex::Input input = call.input(position, name);
  const auto count = static_cast<int64_t>(mxGetNumberOfElements(input.array()));
  if (count == 0 || count > max_ndim) {
    throw Error(name + " has " + std::to_string(count) + " elements; give 1 to " +
                std::to_string(max_ndim) + ", one for each dimension");
  }
  Shape numbers = input.integers(least);
  if (count == 1) numbers.push_back(numbers[0]);
  return numbers;
}

/// `numbers`, followed by as many of `filler` as make `count`.
inline Shape extended(Shape numbers, int64_t count, int64_t filler) {
  while (numbers.size() < count) numbers.push_back(filler);
  return numbers;
}

}  // namespace spool::detail
