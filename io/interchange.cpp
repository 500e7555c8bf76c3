#include <spool/autograd/exposure.h>
#include <spool/io/interchange.h>
#include <spool/ops/creation.h>
#include <spool/runtime/async/engine.h>
#include <spool/runtime/devices.h>
#include <spool/runtime/fusion/fusion.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/memory/storage.h>

#include <utility>

namespace spool::detail {
namespace {

enum DeviceCode : int32_t { cpu_memory = 1, cuda_memory = 2, pinned_memory = 3 };

enum TypeCode : uint8_t {
  int_code = 0,
  uint_code = 1,
  float_code = 2,
  bfloat_code = 4,
  complex_code = 5,
  bool_code = 6
};

constexpr std::pair<DType, TypeCode> type_codes[] = {
    {bool_, bool_code},    {uint8, uint_code},        {int8, int_code},
    {int16, int_code},     {int32, int_code},         {int64, int_code},
    {float16, float_code}, {bfloat16, bfloat_code},   {float32, float_code},
    {float64, float_code}, {complex64, complex_code}, {complex128, complex_code}};

uint8_t code_of(DType dtype) {
  for (const auto& [each, code] : type_codes) {
    if (each == dtype) return code;
  }
  fail("to_dlpack: spool cannot export {}; convert it with to()", dtype);
}

DType dtype_of_view(const DlpackView& view) {
  for (const auto& [dtype, code] : type_codes) {
    if (view.code == code && view.bits == 8 * element_size(dtype) && view.lanes == 1) return dtype;
  }
  fail("from_dlpack: spool has no dtype of code {} with {} bits and {} lanes; convert it first",
       view.code, view.bits, view.lanes);
}

Device device_of_view(const DlpackView& view) {
  if (view.device_type == cpu_memory || view.device_type == pinned_memory) return Device::cpu();
  if (view.device_type != cuda_memory) {
    fail("from_dlpack: spool has no device of type {}; move the tensor to the CPU first",
         view.device_type);
  }
  return Device::cuda(view.device_id);
}

/// As `expose`, but `stream` waits for the GPU in place of the host.
View expose_to_stream(const Tensor& x, void* stream) {
  Storage& storage = *impl_of(x).storage;
  fusion::prepare_to_write("to_dlpack", storage, false);
  View view = located(impl_of(x));
  engine::wait_for_access(view, storage, Access::update);
  storage.expose(0);
  fusion::finish_reads(storage);
  backend_for(view.device).make_stream_wait(stream);
  return view;
}

/// The producer may reuse its memory on any stream, so it is the host that waits for spool's work.
std::function<void()> after_queued_work(Device gpu, std::function<void()> release) {
  return [gpu, release = std::move(release)] {
    try {
      gpu_backend_for(gpu).synchronize();
    } catch (const Error&) {
      // The GPU is lost, or the process has forked or is ending, so nothing more will run.
    }
    release();
  };
}

}  // namespace

DlpackView export_dlpack(const Tensor& x, bool can_mark_read_only, void* stream) {
  const bool read_only = impl_of(x).storage->is_read_only();
  if (read_only && !can_mark_read_only) {
    fail("to_dlpack: the tensor is read-only, which only DLPack 1 can say; export a clone()");
  }
  const uint8_t code = code_of(x.dtype());
  const View view =
      x.device().is_cpu() || stream == nullptr ? expose(x) : expose_to_stream(x, stream);
  return {.data = view.data,
          .device_type = view.device.is_cpu() ? cpu_memory : cuda_memory,
          .device_id = view.device.index(),
          .ndim = static_cast<int32_t>(view.ndim()),
          .code = code,
          .bits = static_cast<uint8_t>(8 * element_size(view.dtype)),
          .shape = impl_of(x).shape.data(),
          .strides = impl_of(x).strides.data(),
          .read_only = read_only};
}

void end_dlpack_export(const Tensor& x, void* stream) noexcept {
  if (x.device().is_cpu()) return;
  try {
    backend_for(x.device()).wait_for_stream(stream);
  } catch (const Error&) {
    // A deleter cannot throw, and memory that may still be in use must never be reused.
    impl_of(x).storage->retain();
  }
}

Tensor import_dlpack(const DlpackView& view, std::function<void()> release, void* stream) {
  const DType dtype = dtype_of_view(view);
  if (view.ndim < 0 || view.ndim > max_ndim || (view.ndim > 0 && view.shape == nullptr)) {
    fail("from_dlpack: a tensor needs a shape of 0 to {} axes, and this claims {}", max_ndim,
         view.ndim);
  }
  const uintptr_t address = reinterpret_cast<uintptr_t>(view.data) + view.byte_offset;
  if (address % element_size(view.device_type == cuda_memory ? dtype : real_dtype(dtype)) != 0) {
    fail("from_dlpack: the {} elements are not aligned; copy the array before exporting it", dtype);
  }
  Shape shape;
  Shape strides;
  for (int32_t axis = 0; axis < view.ndim; ++axis) {
    shape.push_back(view.shape[axis]);
    if (view.strides != nullptr) strides.push_back(view.strides[axis]);
  }
  const Blob blob{reinterpret_cast<void*>(address), dtype, view.read_only, device_of_view(view)};
  if (!blob.device.is_cpu()) {
    backend_for(blob.device).wait_for_stream(stream);
    release = after_queued_work(blob.device, std::move(release));
  }
  return borrow(blob, shape, view.strides != nullptr ? &strides : nullptr, std::move(release));
}

}  // namespace spool::detail
