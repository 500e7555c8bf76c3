#pragma once

#include <spool/tensor/tensor.h>

#include <functional>
#include <type_traits>
#include <utility>

namespace spool {

namespace detail {
HookHandle add_hook(const Tensor& x, std::function<Tensor(const Tensor&)> hook);
}  // namespace detail

/// Lets a hook be removed. The hook stays if its handle is dropped.
class HookHandle {
 public:
  HookHandle() = default;

  void remove() {
    if (remover_) std::exchange(remover_, nullptr)();
  }

 private:
  friend HookHandle detail::add_hook(const Tensor& x, std::function<Tensor(const Tensor&)> hook);

  explicit HookHandle(std::function<void()> remover) : remover_(std::move(remover)) {}

  std::function<void()> remover_;
};

/// Calls `hook(grad)` whenever a pass has the whole gradient of `x`. If it returns a defined
/// tensor, that replaces the gradient. A hook that captures `x` keeps it alive until it is removed.
template <class Hook>
HookHandle register_hook(const Tensor& x, Hook hook) {
  if constexpr (std::is_void_v<std::invoke_result_t<Hook&, const Tensor&>>) {
    return detail::add_hook(x, [hook = std::move(hook)](const Tensor& grad) mutable {
      hook(grad);
      return Tensor();
    });
  } else {
    return detail::add_hook(x, std::move(hook));
  }
}

template <class Hook>
HookHandle Tensor::register_hook(Hook hook) const {
  return spool::register_hook(*this, std::move(hook));
}

}  // namespace spool
