#include "cli/learn/predictor.h"

#include <string>

namespace spool::cli {
namespace {

void insert_under(TensorMap& all, const std::string& prefix, const TensorMap& part) {
  for (const auto& [name, tensor] : part) all.insert(prefix + name, tensor);
}

std::string network_prefix(std::size_t i) { return "networks." + std::to_string(i) + "."; }

}  // namespace

Predictor::Predictor(const Examples& examples, const Recipe& recipe)
    : objective_(examples, recipe.objective), linear_encoding_(examples, recipe.encoding) {
  const Tensor targets = objective_.targets(examples.y);
  Features features = linear_encoding_(examples.x);
  weights_ = fit_linear(features, targets, objective_, recipe.penalty);
  if (recipe.network_steps == 0) return;

  const Tensor scores = features.times(weights_);
  network_encoding_ = Encoding(examples, recipe.network_encoding());
  features = network_encoding_(examples.x).to(float32);
  // With few rows, a network depends much on its random start.
  for (int count = examples.size() < 10'000 ? 3 : 1; count > 0; --count) {
    NetworkTrainer trainer(features, scores, targets, objective_);
    trainer.train_until(recipe.network_steps);
    networks_.push_back(trainer.average());
  }
}

Tensor Predictor::operator()(const Tensor& x) {
  const NoGrad no_grad;
  std::vector<Tensor> predictions;
  for (const Tensor& rows : x.split(8192)) {
    Tensor scores = linear_encoding_(rows).times(weights_);
    if (!networks_.empty()) {
      const Features features = network_encoding_(rows).to(float32);
      for (Network& network : networks_) scores += network(features) / std::ssize(networks_);
    }
    predictions.push_back(objective_.predictions(scores));
  }
  return cat(predictions);
}

TensorMap Predictor::state() {
  TensorMap state = {{"objective", objective_.state()}, {"linear.weights", weights_}};
  insert_under(state, "linear.", linear_encoding_.state());
  if (!networks_.empty()) insert_under(state, "networks.", network_encoding_.state());
  for (std::size_t i = 0; i < networks_.size(); ++i) {
    insert_under(state, network_prefix(i), nn::state_dict(networks_[i]));
  }
  return state;
}

Predictor::Predictor(const TensorMap& state)
    : objective_(state.at("objective")),
      linear_encoding_(state.under("linear.")),
      weights_(state.at("linear.weights")) {
  while (true) {
    const TensorMap part = state.under(network_prefix(networks_.size()));
    if (part.empty()) break;
    nn::load_state_dict(networks_.emplace_back(part.at("input").size(0), objective_.outputs()),
                        part);
  }
  if (!networks_.empty()) network_encoding_ = Encoding(state.under("networks."));
}

}  // namespace spool::cli
