#pragma once

#include <spool/backends/family.h>
#include <spool/tensor/scalar.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// out = in, broadcast and converted as by `math::convert`. With no input, out = `value`.
/// Any dtypes and layouts.
struct Copy {
  Scalar value = {};
};

/// Moves bytes between devices, on the backend of the side that is no CPU (the output's, between
/// GPUs), so it has no CPU kernel. Both views are dense, with one dtype and layout. On return a
/// host input may be reused, and a host output is ready, with the queue's errors thrown as by
/// `wait`.
struct Transfer {};

/// out = formula(in(0), in(1), ...), with the inputs broadcast to the output. Any dtypes and
/// layouts: inputs are converted to `compute`, and the result to the output's dtype.
struct Map {
  static constexpr int max_arity = 4;

  /// The formula's place in `formula::All`.
  int formula = 0;
  /// bool_, int32, int64, float32 or float64; the formula accepts it.
  DType compute = float32;
  /// `constants[i]` stands in for an absent input i.
  Scalar constants[max_arity] = {};
};

NanSource nan_source(const Map& map);

/// out[i] = start + i * step, for a contiguous output of any dtype; see `sequence_value`.
struct Sequence {
  /// Both are integers or both are floating.
  Scalar start = {};
  Scalar step = {};
  /// From this position on, values count back from `last`, so that linspace ends exactly on it.
  int64_t count_back_from = INT64_MAX;
  double last = 0;
};

/// Element `i` of `count` of a floating Sequence.
constexpr double sequence_value(const Sequence& sequence, int64_t i, int64_t count) {
  const auto step = sequence.step.to<double>();
  return i < sequence.count_back_from ? sequence.start.to<double>() + static_cast<double>(i) * step
                                      : sequence.last - static_cast<double>(count - 1 - i) * step;
}

}  // namespace kernel

namespace cpu {
void run(const kernel::Copy& kernel, const Operands& operands);
void run(const kernel::Map& kernel, const Operands& operands);
void run(const kernel::Sequence& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::Copy> descriptor<kernel::Copy> = {
    .name = "Copy",
    .on_cpu = cpu::run,
    .aliasing = Aliasing::exact,
    .nan_source = [](const kernel::Copy&) { return NanSource::copied; }};

template <>
inline constexpr Descriptor<kernel::Transfer> descriptor<kernel::Transfer> = {
    .name = "Transfer", .on_cpu = nullptr, .nan_source = [](const kernel::Transfer&) {
      return NanSource::copied;
    }};

template <>
inline constexpr Descriptor<kernel::Map> descriptor<kernel::Map> = {
    .name = "Map",
    .on_cpu = cpu::run,
    .aliasing = Aliasing::exact,
    .nan_source = kernel::nan_source};

template <>
inline constexpr Descriptor<kernel::Sequence> descriptor<kernel::Sequence> = {.name = "Sequence",
                                                                              .on_cpu = cpu::run};

}  // namespace spool::detail
