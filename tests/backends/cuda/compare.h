#pragma once

// These tests run one piece of code on the CPU and on a GPU, real or emulated, and compare.

#include <doctest/doctest.h>
#include <spool/tensor/tensor.h>

#include <functional>
#include <string>

#include "tests/support/array.h"

namespace spool::test {

inline constexpr Device gpu = Device::cuda(0);

/// Whether the GPU is the host emulation, which is too slow for some tests and has no tensor cores.
bool is_emulated();

/// Seeded values on the CPU: normal if floating, and otherwise small with many repeats.
Tensor sample(const Shape& shape, DType dtype = float32);

/// The error may be `relative` times the largest magnitude in `expected`; 0 is exact.
void check_same(const Tensor& got, const Tensor& expected, double relative = 0);

/// Checks that `op` gives the CPU's result on a GPU, and the same gradients if `differentiate`.
void check_against_cpu(const std::function<Tensor(const Tensors&)>& op, const Tensors& inputs,
                       double relative = 0, bool differentiate = false);

/// The message of the Error that `action` throws, or an empty string.
std::string error_from(const std::function<void()>& action);

}  // namespace spool::test

#define CHECK_MENTIONS(message, part) \
  CHECK(doctest::String((message).c_str()) == doctest::Contains(part))
