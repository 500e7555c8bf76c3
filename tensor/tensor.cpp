#include <spool/tensor/fail.h>
#include <spool/tensor/make.h>

namespace spool {

int64_t Tensor::size(int64_t dim) const {
  return detail::impl_of(*this).shape[detail::wrap_axis("size", dim, ndim())];
}

int64_t Tensor::stride(int64_t dim) const {
  return detail::impl_of(*this).strides[detail::wrap_axis("stride", dim, ndim())];
}

void Tensor::refuse_undefined() {
  throw Error(
      "an undefined Tensor was used; check defined() first. A tensor is undefined when it is "
      "default-constructed or moved from, and grad() is until a backward pass reaches its tensor");
}

void Tensor::read_or_refuse(detail::TensorBase* base) {
  if (base == nullptr) refuse_undefined();
  base->read();
}

namespace detail {
namespace {

/// A handle to the storage of `x`, with no layout yet.
Tensor share_storage(const TensorImpl& x, int64_t offset) {
  Tensor result = blank_tensor();
  TensorImpl& impl = known_impl(result);
  impl.storage = x.storage;
  impl.data = x.data + offset * element_size(x.dtype);
  impl.dtype = x.dtype;
  impl.device = x.device;
  return result;
}

}  // namespace

void TensorImpl::destroy() noexcept {
  this->TensorImpl::~TensorImpl();
  pool::release(this, sizeof(TensorImpl));
}

Tensor tensor_over(Ref<Storage> storage, const Window& window, DType dtype, Device device) {
  Tensor result = blank_tensor();
  TensorImpl& impl = known_impl(result);
  impl.data = storage->origin() + window.offset * element_size(dtype);
  impl.storage = std::move(storage);
  impl.shape = window.shape;
  impl.strides = window.strides;
  impl.dtype = dtype;
  impl.device = device;
  finish_layout(impl);
  return result;
}

Tensor alias(const Tensor& x) {
  const TensorImpl& source = impl_of(x);
  Tensor result = blank_tensor();
  static_cast<View&>(known_impl(result)) = source;
  known_impl(result).storage = source.storage;
  return result;
}

Tensor alias(const Tensor& x, const Window& window) {
  // An empty tensor may have no memory for an offset to point into.
  const TensorImpl& source = impl_of(x);
  Tensor result = share_storage(source, source.numel == 0 ? 0 : window.offset);
  TensorImpl& impl = known_impl(result);
  impl.shape = window.shape;
  impl.strides = window.strides;
  finish_layout(impl);
  return result;
}

Tensor alias_as(const Tensor& x, const Shape& shape) {
  Tensor result = share_storage(impl_of(x), 0);
  TensorImpl& impl = known_impl(result);
  impl.shape = shape;
  impl.strides = contiguous_strides(shape);
  impl.numel = x.numel();
  impl.contiguous = true;
  return result;
}

bool is_sole_owner(const Tensor& x) {
  const TensorImpl& impl = impl_of(x);
  if (impl.owners() != 1 || impl.grad_owner || impl.storage->is_borrowed()) return false;
  if (!impl.base) return impl.storage->owners() == 1 && is_dense(impl);
  // A base that only this view keeps alive gives no other access to the elements.
  const TensorImpl& base = *impl.base;
  return impl.storage->owners() == 2 && base.owners() == 1 && base.numel == impl.numel &&
         base.storage.get() == impl.storage.get() && is_dense(impl);
}

}  // namespace detail
}  // namespace spool
