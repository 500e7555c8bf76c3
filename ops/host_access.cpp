// Reading a tensor's values on the host.

#include <spool/autograd/exposure.h>
#include <spool/ops/support.h>
#include <spool/runtime/stages.h>
#include <spool/tensor/errors/called_op.h>

namespace spool {
namespace {

using detail::CalledOp;
using detail::fail;

Scalar only_element(const Tensor& x) {
  if (x.numel() != 1) {
    fail(
        "item: the tensor has {} elements (shape {}), not one; index or reduce it, or use "
        "to_vector",
        x.numel(), x.shape());
  }
  if (!x.device().is_cpu()) return only_element(x.detach().to(Device::cpu()));
  const detail::View& view = detail::wait_for_values(x);
  return detail::dispatch<detail::AllTypes>("item", view.dtype, [&]<class T>() -> Scalar {
    if constexpr (detail::NumberType<T>) {
      return *view.as<T>();
    } else {
      return static_cast<float>(*view.as<T>());
    }
  });
}

void check_dtype(const char* op, const Tensor& x, DType wanted) {
  if (x.dtype() == wanted) return;
  fail("{}: the tensor is {}, not {}; ask for its own type, or convert it with to()", op, x.dtype(),
       wanted);
}

}  // namespace

Scalar Tensor::item_for(DType wanted) const {
  const CalledOp called("item");
  const Scalar value = only_element(*this);
  if (wanted == dtype()) return value;
  if (wanted == bool_ && value.is_complex()) {
    return value.to<detail::Complex<double>>() != detail::Complex<double>(0);
  }
  detail::check_holds("item", wanted, value);
  return value;
}

uint64_t Tensor::unsigned_item(uint64_t largest) const {
  const auto value = item_for(int64).to<int64_t>();
  if (value < 0 || static_cast<uint64_t>(value) > largest) {
    fail("item: {} is outside the unsigned type's range of 0 to {}; ask for int64_t", value,
         largest);
  }
  return static_cast<uint64_t>(value);
}

void Tensor::read_into(void* values, DType wanted) const {
  const CalledOp called("to_vector");
  const detail::Window packed{detail::impl_of(*this).shape,
                              detail::contiguous_strides(detail::impl_of(*this).shape)};
  const Tensor target = detail::tensor_over(
      detail::Storage::borrow(static_cast<std::byte*>(values), {}, false), packed, wanted, {});
  detail::launch_copy("to_vector", target, *this);
  detail::wait_for(target);
}

void* Tensor::data_ptr() const {
  const CalledOp called("data_ptr");
  return detail::expose(*this).data;
}

void* Tensor::typed_data(DType wanted) const {
  const CalledOp called("data_ptr");
  check_dtype("data_ptr", *this, wanted);
  // A typed pointer gets indexed, and an op such as conv2d chooses its result's layout itself.
  if (!is_contiguous()) {
    fail(
        "data_ptr: the tensor of shape {} has strides {}, so it is not row-major; call "
        "contiguous() first, index it through an accessor, or use the untyped data_ptr() with "
        "strides()",
        shape(), strides());
  }
  return data_ptr();
}

void* Tensor::accessor_data(DType wanted, int64_t wanted_ndim) const {
  const CalledOp called("accessor");
  check_dtype("accessor", *this, wanted);
  if (ndim() != wanted_ndim) {
    fail("accessor: the tensor has shape {}; ask for {} axes, not {}", shape(), ndim(),
         wanted_ndim);
  }
  if (!device().is_cpu()) {
    fail("accessor: the tensor is on {}; move it with to(Device::cpu())", device());
  }
  return data_ptr();
}

void Tensor::wait_to_read() const {
  const detail::TensorImpl& impl = detail::impl_of(*this);
  if (impl.device.is_cpu() && impl.storage->is_plain() && !detail::any_stage_is_active()) return;
  const CalledOp called("wait_to_read");
  detail::wait_for_values(*this);
}

}  // namespace spool
