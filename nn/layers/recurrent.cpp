#include <spool/nn/layers/new_parameter.h>
#include <spool/nn/layers/recurrent.h>
#include <spool/ops/nn/recurrence.h>
#include <spool/ops/random/random.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/moved_from.h>

namespace spool::detail {

Recurrent::Recurrent(const char* name, int64_t gates, int64_t input_size, int64_t hidden_size,
                     const nn::RNNOptions& options)
    : options_(options), name_(name), input_size_(input_size), hidden_size_(hidden_size) {
  if (input_size < 1 || hidden_size < 1 || options.num_layers < 1) {
    fail("{}: input_size {}, hidden_size {} and num_layers {} must be positive", name, input_size,
         hidden_size, options.num_layers);
  }
  if (gates > 1 && options.nonlinearity != nn::RNNNonlinearity::tanh) {
    fail("{}: only RNN has a choice of nonlinearity", name);
  }
  checked_probability(name, options.dropout);
  const int64_t rows = checked_numel(name, {gates, hidden_size});
  for (int64_t layer = 0; layer < options.num_layers; ++layer) {
    const int64_t features = layer == 0 ? input_size : directions() * hidden_size;
    for (int64_t direction = 0; direction < directions(); ++direction) {
      weights.push_back({uniform_parameter(name, {rows, features}, hidden_size),
                         uniform_parameter(name, {rows, hidden_size}, hidden_size),
                         options.bias ? uniform_parameter(name, rows, hidden_size) : Tensor(),
                         options.bias ? uniform_parameter(name, rows, hidden_size) : Tensor()});
    }
  }
}

void Recurrent::visit(nn::Visitor& v) {
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    const std::string suffix =
        fmt::format("_l{}{}", i / directions(), i % directions() == 1 ? "_reverse" : "");
    v("weight_ih" + suffix, weights[i].weight_ih);
    v("weight_hh" + suffix, weights[i].weight_hh);
    v("bias_ih" + suffix, weights[i].bias_ih);
    v("bias_hh" + suffix, weights[i].bias_hh);
  }
  v.mode(training);
}

Tensor Recurrent::first_state(const Tensor& given, const Tensor& steps, bool batched) const {
  Shape shape = {weights.size(), steps.size(1), hidden_size_};
  if (!given.defined()) return zeros(shape, {steps.dtype(), steps.device()});
  if (!batched) shape.erase(1);
  if (given.shape() != shape) {
    fail("{}: the state must be {} for this input, but it is {}", name_, shape, given.shape());
  }
  return batched ? given : given.unsqueeze(1);
}

nn::LSTMResult Recurrent::run(Cell cell, bool with_c, const Tensor& x,
                              const nn::LSTMState& state) const {
  if (weights.empty()) refuse_moved_from(name_);
  const bool batched = x.ndim() == 3;
  if ((!batched && x.ndim() != 2) || x.size(-1) != input_size_) {
    fail("{}: the input must be [{}, {}] or [L, {}], but it is {}", name_,
         options_.batch_first ? "N, L" : "L, N", input_size_, input_size_, x.shape());
  }
  Tensor steps = !batched ? x.unsqueeze(1) : options_.batch_first ? x.transpose(0, 1) : x;
  const int64_t length = steps.size(0);
  if (length == 0) fail("{}: the input {} has no steps", name_, x.shape());

  std::vector<Tensor> h = first_state(state.h, steps, batched).unbind();
  std::vector<Tensor> c =
      with_c ? first_state(state.c, steps, batched).unbind() : std::vector<Tensor>(h.size());
  for (int64_t layer = 0; layer < options_.num_layers; ++layer) {
    if (layer > 0) steps = dropout(steps, options_.dropout, training);
    std::vector<Tensor> passes;
    for (int64_t direction = 0; direction < directions(); ++direction) {
      const int64_t i = layer * directions() + direction;
      const auto ordered = [&](const Tensor& all) {
        return direction == 0 ? all : reversed(all, 0);
      };
      const nn::LSTMState after = cell(weights[i], ordered(steps), {h[i], c[i]});
      h[i] = after.h[length - 1];
      c[i] = after.c;
      passes.push_back(ordered(after.h));
    }
    steps = passes.size() == 1 ? passes[0] : cat(passes, 2);
  }

  const auto last_state = [&](const std::vector<Tensor>& layers) {
    return batched ? stack(layers) : cat(layers);
  };
  return {!batched               ? steps.squeeze(1)
          : options_.batch_first ? steps.transpose(0, 1)
                                 : steps,
          {last_state(h), with_c ? last_state(c) : Tensor()}};
}

}  // namespace spool::detail

namespace spool::nn {
namespace {

using Kind = detail::kernel::Recurrence::Cell;

template <Kind kind>
LSTMState all_steps(const RNNWeights& w, const Tensor& x, const LSTMState& state) {
  const char* name = kind == Kind::lstm ? "LSTM" : kind == Kind::gru ? "GRU" : "RNN";
  const auto [y, c] = detail::recurrence(
      name, kind, {x, w.weight_ih, w.weight_hh, w.bias_ih, w.bias_hh, state.h, state.c});
  return {y, c};
}

}  // namespace

RNN::RNN(int64_t input_size, int64_t hidden_size, const RNNOptions& options)
    : Recurrent("RNN", 1, input_size, hidden_size, options) {}

RNNResult RNN::operator()(const Tensor& x, const Tensor& state) const {
  const detail::CalledOp called("RNN");
  const Cell cell = options_.nonlinearity == RNNNonlinearity::tanh ? all_steps<Kind::tanh>
                                                                   : all_steps<Kind::relu>;
  const LSTMResult result = run(cell, false, x, {state});
  return {result.output, result.state.h};
}

GRU::GRU(int64_t input_size, int64_t hidden_size, const RNNOptions& options)
    : Recurrent("GRU", 3, input_size, hidden_size, options) {}

RNNResult GRU::operator()(const Tensor& x, const Tensor& state) const {
  const detail::CalledOp called("GRU");
  const LSTMResult result = run(all_steps<Kind::gru>, false, x, {state});
  return {result.output, result.state.h};
}

LSTM::LSTM(int64_t input_size, int64_t hidden_size, const RNNOptions& options)
    : Recurrent("LSTM", 4, input_size, hidden_size, options) {}

LSTMResult LSTM::operator()(const Tensor& x, const LSTMState& state) const {
  const detail::CalledOp called("LSTM");
  return run(all_steps<Kind::lstm>, true, x, state);
}

}  // namespace spool::nn
