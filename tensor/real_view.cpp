#include <spool/tensor/fail.h>
#include <spool/tensor/make.h>
#include <spool/tensor/real_view.h>

namespace spool::detail {

Tensor alias_as_real(const Tensor& z) {
  Tensor pairs = alias(z);
  TensorImpl& impl = known_impl(pairs);
  for (int64_t& stride : impl.strides) stride *= 2;
  impl.shape.push_back(2);
  impl.strides.push_back(1);
  impl.numel *= 2;
  impl.dtype = real_dtype(impl.dtype);
  return pairs;
}

bool has_complex_layout(const Tensor& pairs) {
  const TensorImpl& impl = impl_of(pairs);
  if (impl.numel == 0) return true;
  for (int64_t axis = 0; axis + 1 < impl.ndim(); ++axis) {
    if (impl.shape[axis] != 1 && impl.strides[axis] % 2 != 0) return false;
  }
  return impl.strides.back() == 1 && storage_offset(impl) % 2 == 0;
}

Tensor alias_as_complex(const Tensor& pairs) {
  Tensor z = alias(pairs);
  TensorImpl& impl = known_impl(z);
  const int64_t last = impl.ndim() - 1;
  impl.shape.erase(last);
  impl.strides.erase(last);
  for (int64_t& stride : impl.strides) stride /= 2;
  impl.numel /= 2;
  impl.dtype = complex_dtype(impl.dtype);
  return z;
}

void refuse_complex(const char* op, DType dtype) {
  fail("{}: needs real numbers, not {}; take real(), imag() or abs() first", op, dtype);
}

}  // namespace spool::detail
