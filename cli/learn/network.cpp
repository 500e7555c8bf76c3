#include "cli/learn/network.h"

#include <algorithm>
#include <cmath>

namespace spool::cli {
namespace {

constexpr int64_t hidden_width = 64;

/// A network that corrects nothing yet.
Network new_network(const Features& features, int64_t outputs, double unit) {
  const NoGrad no_grad;
  Network network(features.width(), outputs);
  const auto active = static_cast<double>(features.numbers.size(1) + features.levels.size(1));
  nn::init::normal_(network.input, 0, 1 / std::sqrt(active));
  nn::init::zeros_(network.output.weight);
  nn::init::zeros_(network.output.bias);
  // Adam would move a rare level's weights as fast as any, and so fit its noise first.
  network.gates.copy_(sqrt(features.squares() / features.size()).clamp_max(1));
  network.unit.fill_(unit);
  return network;
}

/// A typical residual of amounts, and 1 for the logits of classes.
double unit_for(const Tensor& scores, const Tensor& targets, const Objective& objective) {
  if (objective.classifies()) return 1;
  const Tensor residuals = targets - scores.squeeze(1);
  return square(abs(residuals).clamp_max(delta_for(residuals))).mean().sqrt().item<double>();
}

}  // namespace

Network::Network(int64_t features, int64_t outputs)
    : gates(ones({features, 1}, {.requires_grad = true})),
      input(zeros({features, hidden_width}, {.requires_grad = true})),
      hidden(hidden_width, hidden_width),
      output(hidden_width, outputs),
      unit(ones({}, {.dtype = float64})) {}

Tensor Network::operator()(const Features& features) {
  return unit * output(silu(hidden(silu(features.times(gates * input))))).to(float64);
}

void Network::visit(nn::Visitor& v) {
  v("gates", gates);
  v("input", input);
  v("hidden", hidden);
  v("output", output);
  v.buffer("unit", unit);
}

NetworkTrainer::NetworkTrainer(Features features, Tensor scores, Tensor targets,
                               const Objective& objective)
    : features_(std::move(features)),
      scores_(std::move(scores)),
      targets_(std::move(targets)),
      objective_(objective),
      network_(new_network(features_, objective.outputs(), unit_for(scores_, targets_, objective))),
      average_(nn::clone(network_)),
      optimizer_(nn::parameters(network_),
                 {.lr = 0.01, .betas = {0.9, 0.99}, .weight_decay = 0.1}) {
  nn::requires_grad_(average_, false);
}

void NetworkTrainer::train_until(int64_t steps) {
  const int64_t rows = features_.size();
  const int64_t batch_size = std::clamp<int64_t>(rows / 32, 64, 512);
  const double variance = std::max(square(network_.unit).item<double>(), 1e-30);
  const double gate_penalty = 0.1 / std::sqrt(static_cast<double>(rows));
  const std::vector<Tensor> latest = nn::parameters(network_);
  const std::vector<Tensor> averages = nn::parameters(average_);
  while (steps_ < steps) {
    const Tensor batch = randint(rows, {batch_size});
    const Tensor scores = scores_.index_select(0, batch) + network_(features_.take(batch));
    const Tensor loss = objective_.losses(scores, targets_.index_select(0, batch)).mean();
    optimizer_.zero_grad();
    (loss / variance + gate_penalty * abs(network_.gates).sum()).backward();
    optimizer_.step();

    const NoGrad no_grad;
    const double share = 8 / static_cast<double>(8 + steps_++);
    for (std::size_t i = 0; i < latest.size(); ++i) averages[i].lerp_(latest[i], share);
  }
}

}  // namespace spool::cli
