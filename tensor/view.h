#pragma once

#include <spool/tensor/device.h>
#include <spool/tensor/dtype.h>
#include <spool/tensor/shape.h>

#include <cstddef>
#include <cstdint>

namespace spool::detail {

/// Strided memory: all that a backend sees of a tensor.
struct View {
  /// The element at index 0 on every axis. With negative strides, others have lower addresses. In
  /// a tensor it counts from its storage's `origin`; `launch` and `wait_for` give the real address.
  std::byte* data = nullptr;
  Shape shape;
  /// In elements, and signed. The stride of an axis of size 1 means nothing.
  Shape strides;
  int64_t numel = 0;
  Device device;
  DType dtype = float32;
  /// Row-major without gaps.
  bool contiguous = false;

  int64_t ndim() const { return shape.size(); }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

}  // namespace spool::detail
