// The cases that run forward and backward: the train group, and two of the small group.

#include <memory>

#include "../harness.h"

namespace bench {
namespace {

/// One step of SGD on `loss`. It returns the first parameter's gradient, which depends on every op.
template <class Loss>
Step sgd_step(const std::vector<Tensor>& parameters, Loss loss) {
  const auto optimizer = std::make_shared<Sgd>(make_sgd(parameters, 0.01));
  return [=] {
    optimizer->zero_grad();
    loss().backward();
    optimizer->step();
    return parameters[0].grad();
  };
}

/// Linear layers of these widths with relu between them, and a cross-entropy loss.
Step classifier_step(int64_t batch, const std::vector<int64_t>& widths) {
  const Tensor x = input({batch, widths.front()});
  const Tensor y = indices({batch}, widths.back());
  std::vector<Tensor> p;
  for (size_t i = 1; i < widths.size(); ++i) {
    p.push_back(parameter({widths[i], widths[i - 1]}));
    p.push_back(parameter({widths[i]}));
    state_products(batch * widths[i], widths[i - 1], i == 1 ? 2 : 3);
  }
  return sgd_step(p, [=] {
    Tensor h = lib::linear(x, p[0], p[1]);
    for (size_t i = 2; i < p.size(); i += 2) h = lib::linear(lib::relu(h), p[i], p[i + 1]);
    return bench::cross_entropy(h, y);
  });
}

/// A character model over 28 symbols, with a loss at each of its 32 steps.
Step rnn_step(int64_t batch, int64_t hidden) {
  constexpr int64_t steps = 32;
  constexpr int64_t symbols = 28;
  const Tensor x = input({steps, batch, symbols});
  const Tensor y = indices({steps * batch}, symbols);
  const Tensor start = input({batch, hidden});
  const Tensor w_in = parameter({symbols, hidden});
  const Tensor w_state = parameter({hidden, hidden});
  const Tensor bias = parameter({hidden});
  const Tensor w_out = parameter({symbols, hidden});
  const Tensor bias_out = parameter({symbols});
  state_products(steps * batch * hidden, symbols, 2);
  state_products(batch * hidden, hidden, 3 * steps - 1);
  state_products(steps * batch * symbols, hidden, 3);
  return sgd_step({w_in, w_state, bias, w_out, bias_out}, [=] {
    std::vector<Tensor> states;
    Tensor h = start;
    for (int64_t t = 0; t < steps; ++t) {
      h = lib::tanh(lib::matmul(x[t], w_in) + lib::matmul(h, w_state) + bias);
      states.push_back(h);
    }
    return bench::cross_entropy(lib::linear(lib::cat(states, 0), w_out, bias_out), y);
  });
}

Step chain_step() {
  const Tensor x = parameter({16});
  return [x, scale = input({16}, 0.002) + 1] {
    Tensor y = x;
    for (int i = 0; i < 250; ++i) y = y * scale + 0.001;
    y.sum().backward();
    return x.grad();
  };
}

const Case cases[] = {
    {"small/500 ops forward and backward", chain_step},
    {"small/SGD step of 16-32-4",
     [] {
       return classifier_step(8, {16, 32, 4});
     }},
    {"train/softmax regression",
     [] {
       return classifier_step(sized(256), {sized(784), 10});
     }},
    {"train/MLP 784-256-10",
     [] {
       return classifier_step(sized(256), {sized(784), sized(256), 10});
     }},
    {"train/RNN of 32 steps", [] { return rnn_step(sized(256), sized(64)); }},
};

}  // namespace
}  // namespace bench
