#pragma once

// The contents of backends/cuda/kernels/threads.h on the host. Threads run one at a time, last
// first, so that a kernel which relies on their order goes wrong here too.

#include <spool/backends/cuda/kernels/geometry.h>
#include <spool/backends/cuda/runtime/op_context.h>

#include <type_traits>
#include <utility>

#define SPOOL_DEVICE inline
#define SPOOL_DEVICE_CALL inline
#define SPOOL_UNROLL
#define SPOOL_ROLLED

namespace spool::detail::gpu {

inline unsigned compare_and_swap(unsigned* word, unsigned expected, unsigned desired) {
  return *word == expected ? std::exchange(*word, desired) : *word;
}

template <class T>
void atomic_add(T* target, T value) {
  *target = static_cast<T>(math::wrapping(*target) + math::wrapping(value));
}

template <class Kernel>
void check_launch(OpContext& context, int64_t blocks) {
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= 1024);
  if (blocks < 1 || blocks > INT32_MAX) context.refuse("CUDA would refuse this grid");
}

template <class Kernel>
void launch_threads(OpContext& context, int64_t count, const Kernel& kernel) {
  check_launch<Kernel>(context, divide_up(count, block_size));
  for (int64_t index = count - 1; index >= 0; --index) kernel(index);
}

}  // namespace spool::detail::gpu
