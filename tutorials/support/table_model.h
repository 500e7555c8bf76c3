#pragma once

// A small network for the rows of a table, and its training.

#include <spool/spool.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "mlp.h"

/// The size of the hidden layer.
inline constexpr int64_t table_width = 64;

struct FitOptions {
  /// How hard each weight is pulled toward 0.
  double weight_decay = 1e-3;
  /// Called with the count of steps so far, after each.
  std::function<void(int64_t)> after_step = {};
};

/// Minimises `loss(net(x), y)` on random batches.
template <class Loss>
void minimise(Mlp& net, const spool::Tensor& x, const spool::Tensor& y, Loss loss,
              const FitOptions& options = {}) {
  constexpr int64_t batch_size = 64;
  const int64_t steps = std::clamp<int64_t>(x.size(0), 1000, 20000);
  const std::vector<spool::Tensor> parameters = spool::nn::parameters(net);
  spool::optim::SGD optimizer(parameters, {.momentum = 0.9, .weight_decay = options.weight_decay});

  spool::Progress progress(steps, {.label = "training", .leave = false});
  for (int64_t step = 0; step < steps; ++step) {
    const spool::Tensor rows = spool::randint(0, x.size(0), {batch_size});
    optimizer.set_lr(0.03 * static_cast<double>(steps - step) / static_cast<double>(steps));
    optimizer.zero_grad();
    loss(net(x[rows]), y[rows]).backward();
    // One outlier must not cause a huge update.
    spool::optim::clip_grad_norm(parameters, 1);
    optimizer.step();
    progress.step();
    if (options.after_step) options.after_step(step + 1);
  }
}

/// Predicts an amount. Its network learns a target of mean 0 and deviation 1, whatever the unit.
struct Regressor {
  Mlp net;
  // In float32, adding a large mean would round the answers away.
  spool::Tensor mean = spool::zeros({}, {.dtype = spool::float64});
  spool::Tensor scale = spool::ones({}, {.dtype = spool::float64});

  explicit Regressor(int64_t features) : net(features, table_width, 1) {}

  void fit(const spool::Tensor& x, const spool::Tensor& y, const FitOptions& options = {}) {
    mean.copy_(y.mean());
    scale.copy_(spool::where(y.std() > 0, y.std(), 1));
    const auto loss = [](const auto& guess, const auto& z) { return spool::mse_loss(guess, z); };
    minimise(net, x.to(spool::float32), ((y - mean) / scale).unsqueeze(1), loss, options);
  }

  spool::Tensor operator()(const spool::Tensor& x) {
    const spool::NoGrad no_grad;
    return net(x.to(spool::float32)).squeeze(1).to(spool::float64) * scale + mean;
  }

  void visit(spool::nn::Visitor& v) {
    v("net", net);
    v.buffer("mean", mean);
    v.buffer("scale", scale);
  }
};

/// The root of the mean squared error: a typical error, in the unit of `truth`.
inline double rmse(const spool::Tensor& guess, const spool::Tensor& truth) {
  return std::sqrt(spool::square(guess - truth).mean().item<double>());
}
