#include <spool/autograd/autocast_state.h>
#include <spool/autograd/record.h>
#include <spool/ops/derivatives/derivatives.h>
#include <spool/ops/half_precision.h>

namespace spool::detail {

using Tensors = std::vector<Tensor>;

Tensor record_recomputed(const char* op, DType dtype, const Tensors& inputs, FunctionOfMany steps) {
  const Tensor result = [&] {
    const NoGrad unrecorded;
    const NoAutocast stays_wide;
    Tensors wide;
    for (const Tensor& input : inputs) wide.push_back(in_float32(input));
    return to(steps(wide), dtype);
  }();

  auto rule = [steps = std::move(steps), count = inputs.size()](Step& step) {
    Tensors wide;
    Tensors variables;
    std::vector<size_t> wanted;
    for (size_t i = 0; i < count; ++i) {
      wide.push_back(in_float32(step.saved(i)));
      if (!step.needs_grad(i)) continue;
      wanted.push_back(i);
      variables.push_back(wide.back());
    }
    if (wanted.empty()) return;
    const FunctionOfMany of_variables = [&](const Tensors& given) {
      for (size_t k = 0; k < wanted.size(); ++k) wide[wanted[k]] = given[k];
      return steps(wide);
    };
    Tensors grads = vjp(of_variables, variables, in_float32(step.take_grad()),
                        {.create_graph = is_grad_enabled()})
                        .products;
    for (size_t k = 0; k < wanted.size(); ++k) step.add_grad(wanted[k], std::move(grads[k]));
  };
  return record_one(op, result, inputs, inputs, RuleRef(rule));
}

}  // namespace spool::detail
