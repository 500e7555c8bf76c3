#pragma once

// A run of floating formulas, each of which takes the result of the one before. That value stays in
// vector registers, so only the other operands are loaded, and only the last result is stored.

#include <spool/backends/cpu/elementwise/row_kernel.h>
#include <spool/backends/math/formulas.h>

#include <span>

namespace spool::detail::cpu {

/// Each of these gives a NaN for a NaN.
using Chained = formula::List<formula::Add, formula::Sub, formula::Mul, formula::Div,
                              formula::Square, formula::Cube, formula::Neg, formula::Abs,
                              formula::Relu, formula::Sqrt, formula::Rsqrt, formula::Reciprocal,
                              formula::Exp, formula::Tanh, formula::Sigmoid>;

struct Link {
  /// The formula's place in that list.
  int operation;
  /// Which operand the running value is. With `both`, there is no other.
  enum class Side : uint8_t { left, right, both } side;
  RowInput other;
};

struct ChainKernel {
  /// The elements that it works on at once, which a row must have at least.
  int64_t block = 0;
  /// Runs the links on the values of `first`, and returns how many elements it has written. It
  /// stops before a block that holds a NaN, whose bits depend on which operand the compiler put
  /// first. An operand may be exactly `out`. The rows that start at `streams` are prefetched.
  int64_t (*run)(std::byte* out, RowInput first, std::span<const Link> links, int64_t count,
                 std::span<const std::byte* const> streams) = nullptr;
};

/// Its `run` is null for a dtype or an instruction set that has none.
ChainKernel chain_kernel(DType dtype);

/// The `operation` for a formula, or -1.
int chained_operation(int formula);

}  // namespace spool::detail::cpu
