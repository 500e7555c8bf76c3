#pragma once

// The one place where kernels start, and where the host waits for them.

#include <spool/backends/backend.h>
#include <spool/tensor/layout.h>
#include <spool/tensor/tensor_impl.h>

#include <cstddef>
#include <cstdint>
#include <utility>

namespace spool::detail {

/// Throws if the device does not exist, and says why.
Backend& backend_for(Device device);

/// Returns the free blocks of every device to the system.
void empty_allocator_caches();

/// Uninitialised and contiguous.
Tensor allocate(const char* op, const Shape& shape, DType dtype, Device device);
/// Uninitialised, with any strides.
Tensor allocate_strided(const char* op, const Shape& shape, const Shape& strides, DType dtype,
                        Device device);
/// Uninitialised and dense, with the shape, device and axis order of `like`.
Tensor allocate_like(const Tensor& like, DType dtype);
/// The strides that it gives.
inline Shape strides_like(const View& like) {
  return like.contiguous ? like.strides : dense_strides_like(like.shape, like.strides);
}
/// Dense, and without memory until it is computed: see Note [Fusion]. It must go straight to a
/// launch.
Tensor allocate_lazily(const Shape& shape, const Shape& strides, DType dtype, Device device);

/// The view of `x` with its real address. Its storage must have memory.
View located(const TensorImpl& x);

/// The first address of a view that has elements, and the one past its last.
std::pair<intptr_t, intptr_t> addresses_of(const View& view);

/// Whether the device has a kernel of this family for `dtype`.
template <class Kernel>
bool has_kernel(Device device, DType dtype) {
  return backend_for(device).has(family_of<Kernel>, dtype);
}

void launch_erased(const char* op, const Family& family, const void* kernel,
                   const TensorList& outputs, const TensorList& inputs);

/// Runs `kernel` on the device of its operands, of which undefined ones are absent. It refuses
/// mixed devices and outputs that overlap themselves, copies inputs that overlap an output, skips
/// the kernel when every output is empty, and bumps the outputs' versions. It records nothing.
/// The kernel may run later, so its struct holds no pointer and all its memory is in the operands.
template <class Kernel>
void launch(const char* op, const Kernel& kernel, const TensorList& outputs,
            const TensorList& inputs = {}) {
  launch_erased(op, family_of<Kernel>, &kernel, outputs, inputs);
}

/// Broadcasts and converts `source` into `target`, on any two devices. It records nothing.
void launch_copy(const char* op, const Tensor& target, const Tensor& source);
/// Sets every element to `value`, which the dtype must be able to hold. It records nothing.
void launch_fill(const char* op, const Tensor& target, const Scalar& value);

/// Waits until the host may read and write the elements of `x`, and throws if work that was to make
/// them failed. Every host access to elements goes through here or through `wait_for_values`.
View wait_for(const Tensor& x);
/// The same for reading alone, so that queued work which only reads `x` is not waited for.
View wait_for_values(const Tensor& x);

}  // namespace spool::detail
