#pragma once

// Tensors to and from other libraries without a copy. This header is opt-in: it needs DLPack's,
// and the versioned forms need that to be 1.0 or later.
//
// For a tensor on a GPU, `stream` is the cudaStream_t on which the other library works with it.
// Null is the legacy default stream.

#include <dlpack/dlpack.h>
#include <spool/io/interchange.h>

namespace spool {

namespace detail {

/// Keeps the memory, the shape and the strides alive until the consumer calls the deleter.
template <class Managed>
struct DlpackExport {
  DlpackExport(const Tensor& x, bool can_mark_read_only, void* consumer_stream)
      : tensor(x.detach()),
        stream(consumer_stream),
        view(export_dlpack(tensor, can_mark_read_only, stream)) {
    DLTensor& out = managed.dl_tensor;
    out.data = view.data;
    out.device = {static_cast<DLDeviceType>(view.device_type), view.device_id};
    out.ndim = view.ndim;
    out.dtype = {view.code, view.bits, view.lanes};
    out.shape = const_cast<int64_t*>(view.shape);
    out.strides = const_cast<int64_t*>(view.strides);
    managed.manager_ctx = this;
    managed.deleter = [](Managed* self) { delete static_cast<DlpackExport*>(self->manager_ctx); };
  }
  ~DlpackExport() { end_dlpack_export(tensor, stream); }
  DlpackExport(const DlpackExport&) = delete;
  DlpackExport& operator=(const DlpackExport&) = delete;

  Tensor tensor;
  void* stream;
  DlpackView view;
  Managed managed{};
};

template <class Managed>
Tensor adopt_dlpack(Managed* managed, bool read_only, void* stream) {
  const DLTensor& in = managed->dl_tensor;
  const auto release = [managed] {
    if (managed->deleter != nullptr) managed->deleter(managed);
  };
  try {
    return import_dlpack(
        {in.data, in.device.device_type, in.device.device_id, in.ndim, in.dtype.code, in.dtype.bits,
         in.dtype.lanes, in.shape, in.strides, in.byte_offset, read_only},
        release, stream);
  } catch (...) {
    release();
    throw;
  }
}

}  // namespace detail

/// Lends the elements of `x`, without their history. The consumer calls the deleter once, while
/// `stream` still exists. Work on `stream` follows spool's, and precedes any reuse of the memory.
inline DLManagedTensor* to_dlpack(const Tensor& x, void* stream = nullptr) {
  return &(new detail::DlpackExport<DLManagedTensor>(x, false, stream))->managed;
}

/// Takes over `managed`, and works on it after what is queued on `stream`. Its deleter runs when
/// the last tensor that uses the memory is gone and spool's work is done, or at once if this
/// throws.
inline Tensor from_dlpack(DLManagedTensor* managed, void* stream = nullptr) {
  if (managed == nullptr) throw Error("from_dlpack: the pointer is null");
  return detail::adopt_dlpack(managed, false, stream);
}

#ifdef DLPACK_MAJOR_VERSION

/// As `to_dlpack`, in the form that can mark a tensor as read-only.
inline DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& x, void* stream = nullptr) {
  auto* exported = new detail::DlpackExport<DLManagedTensorVersioned>(x, true, stream);
  exported->managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  exported->managed.flags = exported->view.read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
  return &exported->managed;
}

/// The same for the versioned form, whose read-only mark the tensor keeps.
inline Tensor from_dlpack(DLManagedTensorVersioned* managed, void* stream = nullptr) {
  if (managed == nullptr) throw Error("from_dlpack: the pointer is null");
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    if (managed->deleter != nullptr) managed->deleter(managed);
    throw Error("from_dlpack: the tensor has another major version of DLPack than this program");
  }
  return detail::adopt_dlpack(managed, (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0,
                              stream);
}

#endif

}  // namespace spool
