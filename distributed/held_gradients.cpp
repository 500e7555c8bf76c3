#include <spool/autograd/gradient_math.h>
#include <spool/distributed/held_gradients.h>
#include <spool/distributed/job.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/tensor/make.h>
#include <spool/tensor/tensor_impl.h>

#include <utility>

namespace spool::detail {

TensorVersion::TensorVersion(const Tensor& x)
    : tensor_(x), version_(x.defined() ? impl_of(x).storage->version() : 0) {}

bool TensorVersion::matches(const Tensor& x) const {
  return tensor_.defined() && x.defined() && same_storage(x, tensor_) &&
         impl_of(x).data == impl_of(tensor_).data && impl_of(x).storage->version() == version_;
}

void HeldGradients::add(const Tensor& leaf, Tensor part) {
  const auto [place, is_new] = index_of_.emplace(&impl_of(leaf), held_.size());
  if (is_new) held_.push_back({leaf});
  Held& held = held_[place->second];
  if (const Tensor grad = leaf.grad(); !held.after.matches(grad)) {
    held.before = grad.defined() ? grad.clone() : grad;
  }
  GradSlot& slot = grad_slot_of(leaf);
  if (part.defined()) {
    accumulate_grad(slot, job().size == 1 ? std::move(part) : std::move(part) * job().size);
  }
  held.after = TensorVersion(leaf.grad());
  if (!unreduced_token_) unreduced_token_ = std::make_shared<char>();
  slot.unreduced = unreduced_token_;
}

void HeldGradients::append_missing(std::vector<Tensor>& leaves) const {
  if (held_.empty()) return;
  std::vector<bool> is_listed(held_.size());
  for (const Tensor& leaf : leaves) {
    const auto place = index_of_.find(&impl_of(leaf));
    if (place != index_of_.end()) is_listed[place->second] = true;
  }
  for (size_t index = 0; index < held_.size(); ++index) {
    if (!is_listed[index]) leaves.push_back(held_[index].leaf);
  }
}

Tensor HeldGradients::find(const Tensor& leaf) const {
  return index_of_.contains(&impl_of(leaf)) ? leaf.grad() : Tensor();
}

void HeldGradients::drop() {
  if (!std::exchange(unreduced_token_, nullptr)) return;
  // The list stays, since it must be the same on a rank that dropped nothing.
  for (Held& held : held_) {
    const Tensor grad = held.leaf.grad();
    const bool is_untouched = std::exchange(held.after, {}).matches(grad);
    const Tensor before = std::exchange(held.before, {});
    held.leaf.set_grad(is_untouched ? before : Tensor());
  }
}

void HeldGradients::forget() {
  held_.clear();
  index_of_.clear();
  unreduced_token_.reset();
}

}  // namespace spool::detail
