#pragma once

#include <spool/backends/cpu/simd/prefetch.h>
#include <spool/tensor/dtype.h>

#include <cstddef>
#include <cstdint>

namespace spool::detail::cpu {

/// One input of a row: element i is `data[i & mask]`. A mask of 0 makes it a constant, repeated
/// through one vector, so that a single loop serves every mix of tensors and numbers.
struct RowInput {
  const std::byte* data;
  int64_t mask;
};

/// Where a row's operands are expected to be.
enum class Traffic {
  cached,
  /// In main memory, so they are prefetched.
  prefetched,
  /// The same, and the output, which is aligned to `vector_bytes`, gets non-temporal stores.
  bypassing,
};

/// One formula on one element type, over packed elements.
struct RowKernel {
  /// `count` is a multiple of `lanes`. The caller makes the rest a whole vector, so the end of a
  /// row cannot disagree with its body.
  void (*run)(std::byte* out, const RowInput* in, int64_t count, Traffic traffic) = nullptr;
  int64_t lanes = 1;
};

/// From this many elements on, operands come from main memory, and prefetching this far ahead
/// is 1.25 times as fast as the hardware prefetcher alone.
inline constexpr int64_t streamed_elements = 1 << 18;
inline constexpr int64_t prefetch_distance = 768;
inline constexpr int64_t prefetch_bytes = 4 * prefetch_distance;
/// Operands that cover less than this are expected to be in the last cache, from which prefetching
/// only takes time from the loads.
inline constexpr int64_t prefetched_bytes = int64_t{20} << 20;

/// No vector of a RowKernel is longer.
inline constexpr int64_t vector_bytes = 64;

/// The vector kernel of a formula for elements of `dtype`. Its `run` is null if there is none, and
/// the elements must be converted to their compute type. Halves are computed in float32, which is
/// also the type of their constants. A mask is always bool.
RowKernel vector_kernel(int formula, DType dtype);

/// The kernel of a formula for a compute type that it accepts.
RowKernel row_kernel(int formula, DType compute);

// What those two choose from: a kernel for each formula, or null if the instruction set has none.
const RowKernel* float_kernels(DType dtype);
const RowKernel* half_kernels(DType dtype);
const RowKernel* integer_kernels(DType dtype);

}  // namespace spool::detail::cpu
