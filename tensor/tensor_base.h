#pragma once

#include <spool/tensor/ref.h>
#include <spool/tensor/view.h>

namespace spool::detail {

/// The part of a TensorImpl that the inline members of Tensor read.
struct TensorBase : RefCounted, View {
  /// True of a selection that has not been read, whose other fields mean nothing until `read` has
  /// set them: see Note [Unread selections].
  std::atomic<bool> is_unread{false};
  virtual void read() {}

 protected:
  ~TensorBase() = default;
};

}  // namespace spool::detail
