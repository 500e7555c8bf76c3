#pragma once

// Tensors over storage that exists already. None of these carries any history.

#include <spool/tensor/layout.h>
#include <spool/tensor/memory/pool.h>
#include <spool/tensor/memory/storage.h>
#include <spool/tensor/tensor_impl.h>

namespace spool::detail {

/// A handle whose fields the caller fills in.
inline Tensor blank_tensor() {
  return handle_to(Ref<TensorImpl>::adopt(new (pool::allocate(sizeof(TensorImpl))) TensorImpl));
}

/// Derives `numel` and `contiguous` from the shape and strides.
inline void finish_layout(View& view) {
  int64_t count = 1;
  bool contiguous = true;
  for (int64_t axis = view.ndim() - 1; axis >= 0; --axis) {
    contiguous &= view.shape[axis] == 1 || view.strides[axis] == count;
    count *= view.shape[axis];
  }
  view.numel = count;
  view.contiguous = contiguous || count == 0;
}

/// `window` counts from the storage's first byte.
Tensor tensor_over(Ref<Storage> storage, const Window& window, DType dtype, Device device);
/// Another handle to the same elements.
Tensor alias(const Tensor& x);
/// Other elements of the same storage; `window` counts from the first element of `x`.
Tensor alias(const Tensor& x, const Window& window);
/// A contiguous `x` in another shape of as many elements.
Tensor alias_as(const Tensor& x, const Shape& shape);

/// How many elements into its storage `x` starts.
inline int64_t storage_offset(const TensorImpl& x) {
  return (x.data - x.storage->origin()) / element_size(x.dtype);
}

inline bool same_storage(const Tensor& a, const Tensor& b) {
  return impl_of(a).storage.get() == impl_of(b).storage.get();
}

/// Whether this handle is the only way to reach the elements, and they are dense.
bool is_sole_owner(const Tensor& x);

}  // namespace spool::detail
