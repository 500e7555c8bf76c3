#pragma once

// The contents of backends/cuda/kernels/threads.h on the host. Threads run one at a time, last
// first, so that a kernel which relies on their order goes wrong here too.

#include <spool/backends/cuda/kernels/geometry.h>
#include <spool/backends/cuda/runtime/op_context.h>
#include <spool/tensor/error.h>
#include <tests/backends/cuda/emulation/counters.h>

#include <type_traits>
#include <utility>

#define SPOOL_DEVICE inline
#define SPOOL_DEVICE_CALL inline
#define SPOOL_UNROLL
#define SPOOL_ROLLED

namespace spool::detail::gpu {

template <class Vector>
void check_vector_access(const void* address) {
  if (reinterpret_cast<uintptr_t>(address) % alignof(Vector) != 0) {
    throw Error("emulation: a GPU would fault on this misaligned vector access");
  }
  if (alignof(Vector) == 16) counters.wide_bytes += sizeof(Vector);
}

template <class Vector>
Vector load_aligned(const void* address) {
  check_vector_access<Vector>(address);
  return *static_cast<const Vector*>(address);
}

template <class Vector>
void store_aligned(void* address, const Vector& vector) {
  check_vector_access<Vector>(address);
  *static_cast<Vector*>(address) = vector;
}

inline unsigned compare_and_swap(unsigned* word, unsigned expected, unsigned desired) {
  return *word == expected ? std::exchange(*word, desired) : *word;
}

template <class T>
void atomic_add(T* target, T value) {
  *target = static_cast<T>(math::wrapping(*target) + math::wrapping(value));
}

template <class Kernel>
void check_launch(OpContext& context, int64_t blocks) {
  // The arguments of a launch are the kernel, a count and a layout, and must fit in 4 KB.
  static_assert(std::is_trivially_copyable_v<Kernel> &&
                sizeof(Kernel) + sizeof(int64_t) + sizeof(GroupLayout) <= 4096);
  if (blocks < 1 || blocks > INT32_MAX) context.refuse("CUDA would refuse this grid");
  ++counters.launches;
}

template <class Kernel>
void launch_threads(OpContext& context, int64_t count, const Kernel& kernel) {
  check_launch<Kernel>(context, divide_up(count, block_size));
  for (int64_t index = count - 1; index >= 0; --index) kernel(index);
}

}  // namespace spool::detail::gpu
