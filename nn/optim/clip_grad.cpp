#include <spool/nn/optim/core.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <set>

namespace spool::optim {

using namespace detail;

Tensor clip_grad_norm(const std::vector<Tensor>& parameters, double max_norm, double norm_type) {
  const CalledOp called("clip_grad_norm");
  if (!(max_norm >= 0) || !(norm_type > 0)) {
    fail(
        "clip_grad_norm: max_norm is {} and norm_type {}; the first must be 0 or more, and the "
        "second positive",
        max_norm, norm_type);
  }
  const NoGrad no_grad;
  std::vector<Tensor> grads;
  std::vector<Tensor> norms;
  std::set<const TensorImpl*> seen;
  for (const Tensor& parameter : parameters) {
    check_gradient_is_complete("clip_grad_norm", parameter);
    const Tensor grad = parameter.grad();
    if (!grad.defined() || grad.numel() == 0 || !seen.insert(&impl_of(parameter)).second) continue;
    grads.push_back(grad);
    norms.push_back(to(norm(to(grad, compute_type(grad.dtype())), norm_type), grads[0].device()));
  }
  if (grads.empty()) return zeros({});
  Tensor total = norm(stack(norms), norm_type);
  const Tensor factor = clamp_max(max_norm / (total + 1e-6), 1);
  for (const Tensor& grad : grads) {
    // With no axes the factor would be rounded to a half gradient's dtype, perhaps to 0.
    const Tensor wide = to(factor, grad.device(), compute_type(real_dtype(grad.dtype())));
    mul_(grad, is_half(grad.dtype()) ? wide.expand(grad.shape()) : wide);
  }
  return total;
}

Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm, double norm_type) {
  return clip_grad_norm(parameters, max_norm, norm_type);
}

}  // namespace spool::optim
