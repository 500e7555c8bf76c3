#include <spool/backends/kernels/fused_matmul.h>
#include <spool/ops/autocast_hook.h>
#include <spool/ops/derivatives/derivatives.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/linalg/launch_product.h>
#include <spool/ops/linalg/products.h>
#include <spool/ops/nn/recurrence.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/support.h>
#include <spool/ops/weight_cache.h>

namespace spool::detail {
namespace {

using Cell = kernel::Recurrence::Cell;
using Tensors = std::vector<Tensor>;

/// The positions of the members of RecurrenceInputs on the tape.
enum Input : uint8_t {
  x_at,
  weight_ih_at,
  weight_hh_at,
  bias_ih_at,
  bias_hh_at,
  h_at,
  c_at,
  input_count
};

/// Packing the weight costs about as much as this many steps save.
constexpr int64_t fewest_fused_steps = 3;

struct State {
  Tensor h;
  Tensor c = {};
};

/// From the projected input of one step and the state before it, the state after it. A GRU's h and
/// an LSTM's c are running sums, so for halves they and the gates are float32.
State next_state(Cell cell, const RecurrenceInputs& in, const Tensor& input, const State& state) {
  const bool is_widened = cell == Cell::gru && holds_halves(input);
  Tensor product =
      linear(is_widened ? to(state.h, input.dtype()) : state.h, in.weight_hh, in.bias_hh);
  if (cell == Cell::tanh) return {tanh(std::move(product) + input)};
  if (cell == Cell::relu) return {relu(std::move(product) + input)};
  if (cell == Cell::gru) {
    const Tensors x = in_float32(input).chunk(3, 1);
    const Tensors h = product.chunk(3, 1);
    const Tensor reset = sigmoid(x[0] + h[0]);
    const Tensor update = sigmoid(x[1] + h[1]);
    const Tensor candidate = tanh(x[2] + reset * h[2]);
    return {candidate + update * (state.h - candidate)};
  }
  const Tensors gates = (std::move(product) + in_float32(input)).chunk(4, 1);
  const Tensor c = sigmoid(gates[1]) * state.c + sigmoid(gates[0]) * tanh(gates[2]);
  return {to(sigmoid(gates[3]) * tanh(c), input.dtype()), c};
}

/// The weights are public, so they may be anything. The composed steps name what is wrong.
bool suits_kernel(Cell cell, const RecurrenceInputs& in) {
  const Tensor& x = in.x;
  const auto is = [&](const Tensor& given, const Shape& shape) {
    return given.defined() && shape_of(given) == shape && given.dtype() == x.dtype() &&
           given.device() == x.device();
  };
  const int64_t hidden = in.h.size(1);
  const int64_t rows = kernel::gate_count(cell) * hidden;
  return x.size(0) >= fewest_fused_steps && x.numel() > 0 && x.is_floating_point() &&
         has_kernel<kernel::Recurrence>(x.device(), x.dtype()) &&
         is(in.weight_ih, {rows, x.size(2)}) && is(in.weight_hh, {rows, hidden}) &&
         (!in.bias_ih.defined() || is(in.bias_ih, rows)) &&
         (!in.bias_hh.defined() || is(in.bias_hh, rows)) && is(in.h, {x.size(1), hidden}) &&
         (cell != Cell::lstm || is(in.c, {x.size(1), hidden}));
}

/// The gradients of the composed steps, which can be differentiated again.
void add_composed_gradients(Cell cell, Step& step, const Tensors& grads) {
  Tensors all;
  Tensors variables;
  std::vector<size_t> wanted;
  for (size_t i = 0; i < input_count; ++i) {
    all.push_back(in_float32(step.saved(i)));
    if (!step.needs_grad(i)) continue;
    wanted.push_back(i);
    variables.push_back(all.back());
  }
  if (wanted.empty()) return;
  const auto joined = [&](const Tensor& y, const Tensor& c) {
    return cell == Cell::lstm ? cat({y, c.unsqueeze(0)}) : y;
  };
  const FunctionOfMany steps = [&](const Tensors& given) {
    for (size_t k = 0; k < wanted.size(); ++k) all[wanted[k]] = given[k];
    const auto [y, c] =
        composed_recurrence(cell, {all[x_at], all[weight_ih_at], all[weight_hh_at], all[bias_ih_at],
                                   all[bias_hh_at], all[h_at], all[c_at]});
    return joined(y, c);
  };
  Tensors products =
      vjp(steps, variables, joined(in_float32(grads.front()), grads.back()), {.create_graph = true})
          .products;
  for (size_t k = 0; k < wanted.size(); ++k) step.add_grad(wanted[k], std::move(products[k]));
}

/// `a` `b` + `bias` as `dtype`, for plain matrices. Beside a `b` of halves the rest may be float32.
Tensor product_as(const char* op, DType dtype, const Factor& a, const Factor& b,
                  const Tensor& bias = {}) {
  if (!holds_halves(b.tensor)) return launch_product(op, a, b, bias);
  Tensor out = allocate(op, {a.rows(), b.columns()}, dtype, b.tensor.device());
  launch(op, kernel::MixedMatmul{kernel_for(a, b)}, {out}, {a.tensor, b.tensor, bias});
  return out;
}

void add_fused_gradients(const char* op, Cell cell, Step& step, const Tensors& grads) {
  const Tensor& previous = step.saved(input_count);
  const Tensor& kept = step.saved(input_count + 1);
  const Tensor& gates = step.saved(input_count + 2);
  const bool is_lstm = cell == Cell::lstm;
  const auto like = [&](const Tensor& x) {
    return allocate(op, shape_of(x), x.dtype(), x.device());
  };
  const Tensor grad_inputs = like(gates);
  const Tensor grad_products = cell == Cell::gru ? like(gates) : Tensor();
  Tensor grad_h = like(step.saved(h_at));
  Tensor grad_c = is_lstm ? like(grad_h) : Tensor();
  launch(op, kernel::Recurrence{cell, kernel::Pass::backward},
         {grad_inputs, grad_h, grad_c, grad_products},
         {step.saved(weight_hh_at), grads[0].contiguous(),
          is_lstm ? grads[1].contiguous() : Tensor(), previous, kept, gates});

  // Each of these is one product or sum over all the steps.
  const Tensor of_inputs = grad_inputs.flatten(0, 1);
  const Tensor of_products = grad_products.defined() ? grad_products.flatten(0, 1) : of_inputs;
  const auto add = [&](Input input, const auto& gradient) {
    if (step.needs_grad(input)) step.add_grad(input, gradient());
  };
  const Tensor& x = step.saved(x_at);
  add(x_at, [&] {
    return product_as(op, x.dtype(), {of_inputs}, {step.saved(weight_ih_at)}).view(shape_of(x));
  });
  add(weight_ih_at, [&] {
    return product_as(op, gates.dtype(), {of_inputs, true}, {x.flatten(0, 1)});
  });
  add(weight_hh_at, [&] { return matmul(of_products.t(), previous.flatten(0, 1)); });
  Tensor sum;
  add(bias_ih_at, [&] { return sum = of_inputs.sum(0); });
  add(bias_hh_at,
      [&] { return sum.defined() && !grad_products.defined() ? sum.clone() : of_products.sum(0); });
  add(h_at, [&] { return std::move(grad_h); });
  add(c_at, [&] { return std::move(grad_c); });
}

/// The inputs of all the steps times their weight, with no history.
Tensor projected(const char* op, const RecurrenceInputs& in) {
  if (!holds_halves(in.x)) return linear(in.x, in.weight_ih, in.bias_ih).detach();
  return product_as(op, float32, {in.x.detach().flatten(0, 1)}, {in.weight_ih, true}, in.bias_ih)
      .view({in.x.size(0), in.x.size(1), in.weight_ih.size(0)});
}

/// The packed `weight`, if it is kept.
Tensor kept_packed(const char* op, Cell cell, const Tensor& weight, bool records) {
  constexpr std::string_view name = "packed recurrence";
  if (records) {
    forget_forms(weight, name);
    return {};
  }
  const kernel::PackRecurrence kernel = {cell};
  const int64_t size = cpu::packed_size(kernel, weight.size(1));
  const DType dtype = compute_type(weight.dtype());
  return cached_form(weight, {name, {}, size * element_size(dtype), packed_product_limit}, [&] {
    Tensor packed = allocate(op, size, dtype, weight.device());
    launch(op, kernel, {packed}, {weight});
    return packed;
  });
}

/// For contiguous inputs, whose biases and states are not halves.
RecurrenceResult fused(const char* op, Cell cell, const RecurrenceInputs& in) {
  const auto& [x, weight_ih, weight_hh, bias_ih, bias_hh, h, c] = in;
  const bool records = is_recording({x, weight_ih, weight_hh, bias_ih, bias_hh, h, c});
  const Shape shape = {x.size(0), x.size(1), h.size(1)};
  const auto sequence_if = [&](bool is_needed) {
    return is_needed ? allocate(op, shape, in.h.dtype(), in.x.device()) : Tensor();
  };
  const Tensor gates = projected(op, in);
  const Tensor y = allocate(op, shape, x.dtype(), x.device());
  const Tensor last_c = c.defined() ? allocate(op, shape_of(c), c.dtype(), c.device()) : Tensor();
  const Tensor previous = sequence_if(records);
  const Tensor kept = sequence_if(records && kernel::gate_count(cell) > 1);
  launch(op, kernel::Recurrence{cell}, {y, last_c, previous, kept, gates},
         {weight_hh, bias_hh, h, c, kept_packed(op, cell, weight_hh, records)});
  if (!records) return {y, last_c};

  auto rule = [op, cell](Step& step) {
    if (is_grad_enabled()) return add_composed_gradients(cell, step, step.take_grads());
    add_fused_gradients(op, cell, step, step.take_grads());
  };
  const Tensors results = record_many(
      op, c.defined() ? Tensors{y, last_c} : Tensors{y},
      {x, weight_ih, weight_hh, bias_ih, bias_hh, h, c},
      saved(x, weight_ih, weight_hh, bias_ih, bias_hh, h, c, previous, kept, gates), RuleRef(rule));
  return {results[0], c.defined() ? results[1] : Tensor()};
}

}  // namespace

RecurrenceResult composed_recurrence(Cell cell, const RecurrenceInputs& in) {
  // The inputs do not depend on the state, so one large product projects them all.
  Tensors steps = linear(in.x, in.weight_ih, in.bias_ih).unbind();
  State state = {in.h, in.c};
  for (Tensor& step : steps) {
    state = next_state(cell, in, step, state);
    step = to(state.h, in.x.dtype());
  }
  return {stack(steps), state.c.defined() ? to(state.c, in.x.dtype()) : Tensor()};
}

RecurrenceResult recurrence(const char* op, Cell cell, const RecurrenceInputs& in) {
  if (autocasts()) {
    const auto again = [&](const auto&... inputs) { return recurrence(op, cell, {inputs...}); };
    return autocast(op, again, in.x, in.weight_ih, in.weight_hh, in.bias_ih, in.bias_hh, in.h,
                    in.c);
  }
  if (!suits_kernel(cell, in)) return composed_recurrence(cell, in);
  // The states are running sums, so for halves they are float32.
  const auto wide = [](const Tensor& x) { return x.defined() ? in_float32(x).contiguous() : x; };
  const auto [y, c] =
      fused(op, cell,
            {in.x.contiguous(), in.weight_ih.contiguous(), in.weight_hh.contiguous(),
             wide(in.bias_ih), wide(in.bias_hh), wide(in.h), wide(in.c)});
  return {y, c.defined() ? to(c, in.x.dtype()) : c};
}

}  // namespace spool::detail
