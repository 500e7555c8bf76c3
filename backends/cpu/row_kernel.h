#pragma once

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

/// One formula on one compute type, over packed elements.
struct RowKernel {
  /// `count` is a multiple of `lanes`. The caller pads the rest to a whole vector, so the end of a
  /// row cannot disagree with its body.
  void (*run)(std::byte* out, const RowInput* in, int64_t count, bool prefetches) = nullptr;
  int64_t lanes = 1;
};

/// From this many elements on, operands come from main memory, and asking for them this far ahead
/// is a quarter faster than leaving it to the processor.
inline constexpr int64_t streamed_elements = 1 << 18;
inline constexpr int64_t prefetch_distance = 768;

/// Any address will do, since a prefetch cannot fault.
inline void prefetch(const void* data, int64_t byte_offset) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<intptr_t>(data) + byte_offset));
}

/// No vector of a RowKernel is longer.
inline constexpr int64_t vector_bytes = 64;

/// Null where the formula has no vector form for that type. Defined in map_simd.cpp.
RowKernel find_vector_kernel(int formula, DType compute);

}  // namespace spool::detail::cpu
