#include <spool/autograd/backward.h>
#include <spool/ops/creation.h>
#include <spool/ops/derivatives/pull_back.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>

namespace spool::detail {

using Tensors = std::vector<Tensor>;

FunctionOfMany of_many(const FunctionOfOne& f) {
  return [&f](const Tensors& inputs) { return f(inputs[0]); };
}

Tensors to_tensors(TensorList list) {
  Tensors tensors;
  for (const Tensor& each : list) tensors.push_back(each);
  return tensors;
}

Tensor call_checked(const char* op, const FunctionOfMany& f, const Tensors& inputs) {
  Tensor value = f(inputs);
  if (!value.defined()) fail("{}: the function returned an undefined tensor", op);
  if (!is_differentiable(value.dtype()))
    fail("{}: the function returned {}, which has no derivative", op, value.dtype());
  return value;
}

Tensors pull_back(const Tensors& outputs, const Tensors& seeds, const Tensors& inputs,
                  bool create_graph) {
  Tensors recorded;
  GradOptions options{.retain_graph = true, .create_graph = create_graph, .allow_unused = true};
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].requires_grad()) continue;
    recorded.push_back(outputs[i]);
    options.grad_outputs.push_back(seeds[i]);
  }
  Tensors grads = recorded.empty() ? Tensors(inputs.size()) : grad(recorded, inputs, options);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!grads[i].defined()) grads[i] = zeros_like(inputs[i]);
  }
  return grads;
}

Tensors jacobian_matrices(const char* op, const Tensor& output, const Tensors& inputs,
                          bool create_graph) {
  Tensors matrices;
  if (output.numel() == 0) {
    for (const Tensor& x : inputs) matrices.push_back(zeros({0, x.numel()}, x.options()));
    return matrices;
  }
  std::vector<Tensors> rows(inputs.size());
  for (int64_t element = 0; element < output.numel(); ++element) {
    const Tensor seed = zeros(shape_of(output), output.options());
    launch_fill(op, alias(seed, {{}, {}, element}), 1);
    const Tensors grads = pull_back({output}, {seed}, inputs, create_graph);
    for (size_t i = 0; i < inputs.size(); ++i) rows[i].push_back(flatten(grads[i]));
  }
  for (const Tensors& each : rows) matrices.push_back(stack(each));
  return matrices;
}

}  // namespace spool::detail
