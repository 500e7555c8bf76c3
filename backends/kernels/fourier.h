#pragma once

#include <spool/backends/family.h>

#include <bit>
#include <cstdint>

namespace spool::detail {
namespace kernel {

/// The discrete Fourier transform of each line along `axis`, times `scale`.
///
/// The input and the output have one precision, 32 or 64 bits, any strides, and the same sizes but
/// on `axis`. At most one of them is real. The other then holds bins 0 to `length` / 2 of a
/// Hermitian spectrum; as an output it may instead hold all `length`. As an input, the imaginary
/// parts of its edges are ignored. The edges are the bins that are their own conjugates: 0 and, in
/// an even length, `length` / 2.
struct Fourier {
  int64_t axis;
  int64_t length;
  /// The exponent's sign is positive.
  bool inverse = false;
  double scale = 1;
  /// A further factor for the edges. With it the two real transforms are each other's adjoints.
  double edge_scale = 1;
};

}  // namespace kernel

namespace cpu {
void run(const kernel::Fourier& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::Fourier> descriptor<kernel::Fourier> = {
    .name = "Fourier",
    .on_cpu = cpu::run,
    .aliasing = Aliasing::exact,
    .cost = [](const kernel::Fourier& kernel, const Operands& operands) {
      return Cost{operands.largest(), 1.0 * std::bit_width(static_cast<uint64_t>(kernel.length))};
    }};

}  // namespace spool::detail
