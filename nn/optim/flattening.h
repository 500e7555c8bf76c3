#pragma once

#include <spool/nn/optim/core.h>
#include <spool/nn/optim/lists.h>
#include <spool/ops/complex/complex.h>
#include <spool/ops/support.h>

#include <vector>

namespace spool::detail {

/// A real view of `x`, without history.
inline Tensor real_elements(const Tensor& x) {
  return x.is_complex() ? view_as_real(x.detach()) : x.detach();
}

/// The parameters, or their gradients, as one real vector on the first parameter's device.
class Flattening {
 public:
  explicit Flattening(const std::vector<OptimizerCore::Slot>& slots)
      : device_(slots.front().parameter.device()) {
    for (const auto& slot : slots) {
      views_.push_back(real_elements(slot.parameter));
      starts_.push_back(starts_.back() + views_.back().numel());
      dtype_ = promote_types(dtype_, views_.back().dtype());
    }
  }

  int64_t size() const { return starts_.back(); }
  Tensor converted(const Tensor& x) const { return x.to(device_, dtype_); }
  /// The part of `flat` that belongs to parameter `i`, in its shape.
  Tensor part(const Tensor& flat, size_t i) const {
    return flat.narrow(0, starts_[i], views_[i].numel()).view(shape_of(views_[i]));
  }

  /// Each of `tensors` broadcasts to its parameter. An undefined one gives zeros.
  Tensor joined(const std::vector<Tensor>& tensors) const {
    Tensor flat = allocate("step", {size()}, dtype_, device_);
    Assignments assignments;
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i].defined()) {
        assignments.copy(part(flat, i), real_elements(tensors[i]));
      } else {
        assignments.fill(part(flat, i), 0);
      }
    }
    assignments.launch("step");
    return flat;
  }
  Tensor read() const { return joined(views_); }
  /// Writes the parameters whose member of `grads` is defined.
  void write(const Tensor& flat, const std::vector<Tensor>& grads) const {
    Assignments assignments;
    for (size_t i = 0; i < views_.size(); ++i) {
      if (grads[i].defined()) assignments.copy(views_[i], part(flat, i));
    }
    assignments.launch("step");
  }

 private:
  std::vector<Tensor> views_;
  std::vector<int64_t> starts_ = {0};
  DType dtype_ = float32;
  Device device_;
};

}  // namespace spool::detail
