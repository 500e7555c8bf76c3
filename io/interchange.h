#pragma once

// What <spool/dlpack.h> needs from the library. That header is inline, so that it follows whichever
// version of DLPack the user has.

#include <spool/tensor/tensor.h>

#include <cstdint>
#include <functional>

namespace spool::detail {

/// A DLTensor's fields, with DLPack's codes.
struct DlpackView {
  void* data = nullptr;
  int32_t device_type = 0;
  int32_t device_id = 0;
  int32_t ndim = 0;
  uint8_t code = 0;
  uint8_t bits = 0;
  uint16_t lanes = 1;
  const int64_t* shape = nullptr;
  const int64_t* strides = nullptr;
  uint64_t byte_offset = 0;
  bool read_only = false;
};

/// Waits for the values, or has `stream` wait for them. The view points into `x`.
DlpackView export_dlpack(const Tensor& x, bool can_mark_read_only, void* stream);
/// Keeps spool from reusing the memory of `x` before the work that is queued on `stream`.
void end_dlpack_export(const Tensor& x, void* stream) noexcept;
/// If this throws, `release` is not called.
Tensor import_dlpack(const DlpackView& view, std::function<void()> release, void* stream);

}  // namespace spool::detail
