#include <spool/nn/optim/core.h>
#include <spool/nn/optim/lists.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/real_view.h>

#include <set>

namespace spool::optim {

using namespace detail;

namespace {

/// Those that have elements, once for each parameter.
std::vector<Tensor> gradients_of(const char* op, const std::vector<Tensor>& parameters) {
  std::vector<Tensor> grads;
  grads.reserve(parameters.size());
  std::set<const TensorImpl*> seen;
  for (const Tensor& parameter : parameters) {
    check_gradient_is_complete(op, parameter);
    const Tensor grad = parameter.grad();
    if (grad.defined() && grad.numel() > 0 && seen.insert(&impl_of(parameter)).second) {
      grads.push_back(grad);
    }
  }
  return grads;
}

}  // namespace

Tensor clip_grad_norm(const std::vector<Tensor>& parameters, double max_norm, double norm_type) {
  constexpr const char* op = "clip_grad_norm";
  const CalledOp called("clip_grad_norm");
  if (!(max_norm >= 0) || !(norm_type > 0)) {
    fail(
        "clip_grad_norm: max_norm is {} and norm_type {}; the first must be 0 or more, and the "
        "second positive",
        max_norm, norm_type);
  }
  const std::vector<Tensor> grads = gradients_of(op, parameters);
  if (grads.empty()) return zeros({});
  Tensor total = total_norm(op, grads, norm_type);
  scale_each(op, grads, clamp_max(max_norm / (total + 1e-6), 1));
  return total;
}

Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm, double norm_type) {
  return clip_grad_norm(parameters, max_norm, norm_type);
}

void clip_grad_value_(const std::vector<Tensor>& parameters, double clip_value) {
  constexpr const char* op = "clip_grad_value_";
  const CalledOp called("clip_grad_value_");
  if (!(clip_value >= 0)) fail("{}: clip_value is {}; it must be 0 or more", op, clip_value);
  const std::vector<Tensor> grads = gradients_of(op, parameters);
  for (const Tensor& grad : grads) check_not_complex(op, grad.dtype());
  clamp_each(op, grads, clip_value);
}

}  // namespace spool::optim
