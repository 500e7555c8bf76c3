#pragma once

#include <spool/tensor/tensor.h>

#include <atomic>
#include <cstdint>

namespace spool::detail {

class Storage;
class Entry;
class GradOwner;

/// What a Tensor points to. The autograd fields are explained in autograd/history.h.
struct TensorImpl : TensorBase {
  Ref<Storage> storage;

  /// The tape entry that made these values, and which of its outputs they are.
  Ref<Entry> entry;
  int32_t output = 0;
  /// A base counts the changes to its history here; a view holds the count that it last saw.
  std::atomic<uint32_t> epoch{0};
  /// For a floating view, the tensor at the root of its chain of views.
  Ref<TensorImpl> base;
  /// Present on a leaf that requires grad, and after retain_grad or set_grad.
  Ref<GradOwner> grad_owner;
  bool viewed_without_grad = false;

 private:
  void destroy() noexcept override;
};

inline TensorImpl& impl_of(const Tensor& x) { return static_cast<TensorImpl&>(x.base()); }
inline TensorImpl& known_impl(const Tensor& x) { return *x.impl_; }

}  // namespace spool::detail
