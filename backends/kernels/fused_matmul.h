#pragma once

// The forms of Matmul that only the CPU has. Each is for one product, and does not accumulate.

#include <spool/backends/kernels/matmul.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// A float32 Matmul with an epilogue, for the shapes that `plan_fused_product` accepts. It gives
/// the bits of the separate kernels.
///
///   inputs: a, b, bias?, panels?
///
/// `panels` is what PackPanels made of b, which is then not read.
struct FusedMatmul : Matmul {
  /// The bias is a contiguous matrix of the output's shape.
  bool adds_matrix = false;
  /// Applies ReLU to the result.
  bool rectifies = false;
};

/// Puts the b of this product in the order in which it is read, which does not depend on a.
///
///   outputs: panels    inputs: b
struct PackPanels : Matmul {};

/// A Matmul whose b holds halves, while a, the bias and the output may each be float32 instead.
struct MixedMatmul : Matmul {};

}  // namespace kernel

namespace cpu {

struct FusedProductPlan {
  bool is_possible = false;
  bool may_add_matrix = false;
  /// In elements. It is 0 if nothing is gained by packing b beforehand.
  int64_t panels_size = 0;
};

FusedProductPlan plan_fused_product(const kernel::Matmul& kernel);

void run(const kernel::FusedMatmul& kernel, const Operands& operands);
void run(const kernel::PackPanels& kernel, const Operands& operands);
void run(const kernel::MixedMatmul& kernel, const Operands& operands);

}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::FusedMatmul> descriptor<kernel::FusedMatmul> = {
    .name = "FusedMatmul",
    .on_cpu = cpu::run,
    .cpu_dtypes = [](DType dtype) { return dtype == float32; },
    .cost =
        [](const kernel::FusedMatmul& kernel, const Operands& operands) {
          return descriptor<kernel::Matmul>.cost(kernel, operands);
        }};

template <>
inline constexpr Descriptor<kernel::PackPanels> descriptor<kernel::PackPanels> = {
    .name = "PackPanels", .on_cpu = cpu::run, .nan_source = [](const kernel::PackPanels&) {
      return NanSource::copied;
    }};

template <>
inline constexpr Descriptor<kernel::MixedMatmul> descriptor<kernel::MixedMatmul> = {
    .name = "MixedMatmul",
    .on_cpu = cpu::run,
    .cost = [](const kernel::MixedMatmul& kernel, const Operands& operands) {
      return descriptor<kernel::Matmul>.cost(kernel, operands);
    }};

}  // namespace spool::detail
