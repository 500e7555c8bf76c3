#pragma once

#include <spool/tensor/ref.h>
#include <spool/tensor/view.h>

namespace spool::detail {

/// The part of a TensorImpl that the inline members of Tensor read.
struct TensorBase : RefCounted, View {
 protected:
  ~TensorBase() = default;
};

}  // namespace spool::detail
