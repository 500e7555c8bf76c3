// Models and formulas as people write them, out of elementwise ops and reductions. jax_peer.py has
// the same cases, with their inputs in the same order.

#include "../harness.h"

namespace bench {
namespace {

using T = const Tensor&;
using Formula = Tensor (*)(const Tensors&);

Tensors inputs_of(const std::vector<Sizes>& shapes) {
  Tensors inputs;
  for (const Sizes& shape : shapes) inputs.push_back(input(scaled(shape)));
  return inputs;
}

void add_forward(const std::string& name, const std::vector<Sizes>& shapes, Formula formula) {
  add_case_of_many("formulas/" + name, [=] {
    return [formula, inputs = inputs_of(shapes)] { return Tensors{formula(inputs)}; };
  });
}

/// The value, and the gradients of all the inputs from a dense seed.
void add_backward(const std::string& name, const std::vector<Sizes>& shapes, Formula formula) {
  add_case_of_many("formulas/" + name + " with gradients", [=] {
    const Tensors inputs = inputs_of(shapes);
    Sizes shape;
    for (const int64_t size : EITHER(formula(inputs).shape(), formula(inputs).sizes().vec())) {
      shape.push_back(size);
    }
    const Tensor seed = input(shape);
    for (T x : inputs) x.requires_grad_(true);
    return [=] {
      const Tensor y = formula(inputs);
      Tensors results = table::gradients(y, inputs, seed);
      results.push_back(y);
      return results;
    };
  });
}

Tensor mean_of_rows(T x) { return x.mean(Sizes{1}, true); }

Tensor gelu(const Tensors& in) {
  T x = in[0];
  return 0.5 * x * (1 + lib::tanh(0.7978845608 * (x + 0.044715 * x * x * x)));
}

Tensor rms_norm(const Tensors& in) {
  return in[0] * lib::rsqrt(mean_of_rows(in[0] * in[0]) + 1e-6) * in[1];
}

Tensor layer_norm(const Tensors& in) {
  const Tensor centered = in[0] - mean_of_rows(in[0]);
  return centered / lib::sqrt(mean_of_rows(lib::square(centered)) + 1e-5) * in[1] + in[2];
}

Tensor softmax(const Tensors& in) {
  const Tensor weights = lib::exp(in[0] - in[0].amax(Sizes{1}, true));
  return weights / weights.sum(Sizes{1}, true);
}

Tensor swiglu(const Tensors& in) { return in[0] * lib::sigmoid(in[0]) * in[1] + in[2]; }

/// The gates lie side by side in one matrix.
Tensor lstm_cell(const Tensors& in) {
  const int64_t width = in[0].size(1) / 4;
  const auto gate = [&](int64_t i) { return in[0].narrow(1, i * width, width); };
  const Tensor cell = lib::sigmoid(gate(1)) * in[1].narrow(1, 0, width) +
                      lib::sigmoid(gate(0)) * lib::tanh(gate(2));
  return lib::sigmoid(gate(3)) * lib::tanh(cell);
}

Tensor stencil(const Tensors& in) {
  const int64_t n = in[0].size(0) - 2;
  const auto at = [&](int64_t row, int64_t column) {
    return in[0].narrow(0, row, n).narrow(1, column, n);
  };
  return 0.2 * (at(1, 1) + at(0, 1) + at(2, 1) + at(1, 0) + at(1, 2));
}

Tensor distances(const Tensors& in) {
  return lib::square(in[0].unsqueeze(1) - in[1]).sum(Sizes{2});
}

Tensor gravity(const Tensors& in) {
  const Tensor apart = in[0] - in[0].unsqueeze(1);
  const Tensor inverse = lib::rsqrt(lib::square(apart).sum(Sizes{2}, true) + 0.01);
  return (apart * (inverse * inverse * inverse)).sum(Sizes{1});
}

/// Black and Scholes' price of a call.
Tensor option_prices(const Tensors& in) {
  const auto normal_cdf = [](T x) { return 0.5 * (1 + lib::erf(x * 0.7071067812)); };
  const Tensor spot = in[0] * 20 + 100;
  const Tensor strike = in[1] * 20 + 100;
  const Tensor years = in[2] + 1.25;
  const Tensor spread = 0.3 * lib::sqrt(years);
  const Tensor d = (lib::log(spot / strike) + 0.065 * years) / spread;
  return spot * normal_cdf(d) - strike * lib::exp(-0.02 * years) * normal_cdf(d - spread);
}

/// The log-likelihood of each row under a normal distribution.
Tensor log_likelihood(const Tensors& in) {
  return (-0.5 * lib::square((in[0] - in[1]) * lib::exp(-in[2])) - in[2] - 0.9189385332)
      .sum(Sizes{1});
}

void add_adam() {
  add_case_of_many("formulas/Adam", [] {
    const Tensors in = inputs_of({{1000000}, {1000000}});
    return [weight = in[0], grad = in[1], mean = lib::zeros_like(in[0]),
            square = lib::zeros_like(in[0])] {
      mean.mul_(0.9).add_(0.1 * grad);
      square.mul_(0.999).add_(0.001 * grad * grad);
      weight.sub_(1e-3 * mean / (lib::sqrt(square) + 1e-8));
      return Tensors{weight, mean, square};
    };
  });
}

}  // namespace

void add_formula_cases() {
  const Sizes million = {1000000};
  const Sizes rows = {1024, 1024};
  const Sizes row = {1024};
  const auto add_both = [](const std::string& name, const std::vector<Sizes>& shapes,
                           Formula formula) {
    add_forward(name, shapes, formula);
    add_backward(name, shapes, formula);
  };
  add_both("GELU", {million}, gelu);
  add_both("RMS norm", {rows, row}, rms_norm);
  add_both("layer norm", {rows, row, row}, layer_norm);
  add_forward("softmax", {rows}, softmax);
  add_both("SwiGLU", {rows, rows, rows}, swiglu);
  add_forward("LSTM cell", {{512, 2048}, {512, 2048}}, lstm_cell);
  add_forward("stencil", {{1500, 1500}}, stencil);
  add_forward("distances", {{2000, 32}, {100, 32}}, distances);
  add_forward("gravity", {{700, 3}}, gravity);
  add_both("option prices", {million, million, million}, option_prices);
  add_both("log-likelihood", {rows, row, row}, log_likelihood);
  add_adam();
}

}  // namespace bench
