// Octave 7 zeroes a new array of its own and copies an mxArray's elements into it, on one thread,
// which takes longer than any of our kernels. An mxArray that wraps an array of Octave's is
// returned as it is, but only the C++ interface can make one uninitialised. That interface cannot
// share a file with mex.h.

#include <octave/octave-config.h>
#include <octave/version.h>
#include <spool/tensor/dtype.h>
#include <spool/tensor/shape.h>

#if OCTAVE_MAJOR_VERSION == 7 && !defined(OCTAVE_HAVE_STD_PMR_POLYMORPHIC_ALLOCATOR)

#include <octave/mxarray.h>
#include <octave/ov.h>
#include <sys/mman.h>

#include <cstdint>
#include <memory>

namespace spool::detail {
namespace {

/// Fresh pages cost more to fault in than to fill, unless they are huge pages.
void ask_for_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t huge_page = uintptr_t{2} << 20;
  const uintptr_t begin = (reinterpret_cast<uintptr_t>(data) + huge_page - 1) & ~(huge_page - 1);
  const uintptr_t end = (reinterpret_cast<uintptr_t>(data) + bytes) & ~(huge_page - 1);
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

template <class T>
octave_value uninitialised(const dim_vector& sizes) {
  const auto count = static_cast<size_t>(sizes.numel());
  T* data = std::allocator<T>().allocate(count);
  ask_for_huge_pages(data, count * sizeof(T));
  return Array<T>(data, sizes);
}

}  // namespace

void* new_uncopied_array(const Shape& shape, DType dtype) {
  if (dtype != float32 && dtype != float64) return nullptr;
  dim_vector sizes = dim_vector::alloc(static_cast<int>(shape.size()));
  for (int axis = 0; axis < shape.size(); ++axis) sizes(axis) = shape[axis];
  if (sizes.numel() <= 1) return nullptr;  // Octave would read a scalar at once
  return new mxArray(false,
                     dtype == float32 ? uninitialised<float>(sizes) : uninitialised<double>(sizes));
}

}  // namespace spool::detail

#else

namespace spool::detail {

void* new_uncopied_array(const Shape&, DType) { return nullptr; }

}  // namespace spool::detail

#endif
