#pragma once

#include <spool/backends/family.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// Reduces the input, which has any strides and is not empty. The output is contiguous and
/// broadcasts to the input's shape: the axes that it lacks, or has with size 1, are the reduced
/// ones.
///
/// Floating results are accumulated widely enough not to drift, and rounded once. Integers wrap in
/// int64. The same input gives the same bits on every run.
struct Reduce {
  enum class Kind : uint8_t {
    /// These two give a floating input's dtype, and int64 for any other.
    sum,
    prod,
    /// Gives int64. NaN is not zero.
    count_nonzero,
    /// These four take a floating input and give its dtype. The numbers are the elements that are
    /// not NaN, and the deviations are from the mean.
    sum_of_numbers,
    sum_of_magnitudes,
    sum_of_squares,
    sum_of_squared_deviations,
    /// These two give the input's dtype, and NaN if any element is NaN.
    max,
    min,
    /// These two give, as int64, the row-major position among the reduced axes of the first NaN,
    /// or else of the first extreme element.
    argmax,
    argmin
  };

  Kind kind = Kind::sum;
  /// A floating sum of any kind is divided by this, which may be 0...
  double divisor = 1;
  /// ...and then, if this is set, its square root is taken.
  bool root = false;
  /// Before either, it is multiplied by this: how many equal terms each element stands for.
  double repeats = 1;
};

/// The running sum or product along `axis`. The input and the output are contiguous, with one shape
/// and one dtype, which is int64 or floating. The running value is kept wider than a narrow dtype.
struct Scan {
  enum class Kind : uint8_t { sum, prod };

  Kind kind = Kind::sum;
  int64_t axis = 0;
  /// Runs from the last position to the first.
  bool backwards = false;
};

/// The gradient of a running product along `axis`, computed in double and with no division. Inputs:
/// the factors, then the products' gradient. All are contiguous, with one shape and one dtype,
/// which is float32 or float64. A backend need not have it.
struct CumprodGradient {
  int64_t axis = 0;
};

/// Counts each of 0, 1, 2... in a vector of integers, as int64, or with a second input sums its
/// weights, as float64. The inputs have any strides, the weights any dtype. The output is a
/// contiguous vector, and an integer outside it is skipped. A backend need not have it.
struct Bincount {};

}  // namespace kernel

namespace cpu {
void run(const kernel::Reduce& kernel, const Operands& operands);
void run(const kernel::Scan& kernel, const Operands& operands);
void run(const kernel::CumprodGradient& kernel, const Operands& operands);
void run(const kernel::Bincount& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::Reduce> descriptor<kernel::Reduce> = {.name = "Reduce",
                                                                          .on_cpu = cpu::run};

template <>
inline constexpr Descriptor<kernel::Scan> descriptor<kernel::Scan> = {
    .name = "Scan", .on_cpu = cpu::run, .aliasing = Aliasing::exact};

template <>
inline constexpr Descriptor<kernel::CumprodGradient> descriptor<kernel::CumprodGradient> = {
    .name = "CumprodGradient", .on_cpu = cpu::run};

template <>
inline constexpr Descriptor<kernel::Bincount> descriptor<kernel::Bincount> = {.name = "Bincount",
                                                                              .on_cpu = cpu::run};

}  // namespace spool::detail
