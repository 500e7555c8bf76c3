#pragma once

// The runs whose checkpoints are in stored/. A file's name ends with its state's version.

#include <spool/spool.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace spool::test {

/// One weight for each kind of optimiser. In float16 the square of its first gradient underflows,
/// and that of its last overflows.
struct HalfRun {
  explicit HalfRun(DType weight_dtype) : dtype(weight_dtype) {
    add<optim::SGDOptions>({.lr = 1e-7, .momentum = 0.9});
    add<optim::AdagradOptions>({.lr = 1e-3});
    add<optim::RMSpropOptions>({.lr = 1e-4});
    add<optim::RMSpropOptions>({.lr = 1e-4, .alpha = 0.5, .centered = true});
    add<optim::AdadeltaOptions>({});
    add<optim::AdamOptions>({});
    add<optim::AdamOptions>({.amsgrad = true});
    add<optim::AdamWOptions>({});
  }

  template <class Options>
  void add(const Options& options) {
    weights.push_back(full({4}, 0.5, {.dtype = dtype}));
    optimizers.push_back(
        std::make_unique<optim::OptimizerWith<Options>>(std::vector{weights.back()}, options));
  }

  void step(double scale) {
    const Tensor grad = (tensor({0x1p-13, 0x1p-10, 1.0, 0x1p14}) * scale).to(dtype);
    for (const Tensor& weight : weights) weight.set_grad(grad);
    for (const auto& optimizer : optimizers) optimizer->step();
  }

  std::vector<nn::CheckpointPart> parts() {
    std::vector<nn::CheckpointPart> all;
    for (const auto& each : optimizers) all.emplace_back(std::to_string(all.size()), *each);
    return all;
  }
  void visit(nn::Visitor& v) { v("weights", weights); }

  DType dtype;
  std::vector<Tensor> weights;
  std::vector<std::unique_ptr<optim::Optimizer>> optimizers;
};

/// Two schedules on each of two optimisers. Those of `together` start at once. The second of
/// `in_turn` starts at step 2, from a rate set by hand. A group joins `together` after step 3.
struct ScheduledRun {
  void start_second_phase() {
    in_turn.set_lr(0.01);
    second_phase.emplace(in_turn, 1, 0.5);
  }
  void add_group() { together.add_param_group({net.bias}, optim::SGDOptions{.lr = 0.2}); }

  void step() {
    warm_up.step();
    drops.step();
    second_phase ? second_phase->step() : first_phase.step();
    if (++steps == 2) start_second_phase();
    if (steps == 3) add_group();
  }

  std::vector<nn::CheckpointPart> parts() {
    return {{"together", together}, {"warm_up", warm_up},         {"drops", drops},
            {"in_turn", in_turn},   {"first_phase", first_phase}, {"second_phase", *second_phase},
            {"steps", steps}};
  }

  nn::Linear net{1, 1};
  optim::SGD together{{net.weight}, {.lr = 0.1}};
  optim::LinearLR warm_up{together, {.start_factor = 0.01}};
  optim::StepLR drops{together, 2, 0.5};
  optim::SGD in_turn{{net.weight}, {.lr = 0.1}};
  optim::CosineAnnealingLR first_phase{in_turn, 2};
  std::optional<optim::StepLR> second_phase;
  int64_t steps = 0;
};

/// The kinds of state that are new in 0.2.0: 8-bit and complex128 weights, L-BFGS, a gradient
/// scaler and a weight average.
struct AdapterRun {
  struct Net {
    Net() {
      const NoGrad guard;
      base.weight.copy_(linspace(-1, 1, 160).reshape({2, 80}));
      nn::quantize(base);
    }
    void visit(nn::Visitor& v) {
      v("base", base);
      v("gain", gain);
      v("phase", phase);
    }

    nn::Linear base{80, 2, {.bias = false}};
    Tensor gain = ones({2}).requires_grad_();
    Tensor phase = complex(ones({2}, float64), arange(2, float64)).requires_grad_();
  };

  void step() {
    const Tensor features = net.base(linspace(0, 0.1, 80));
    lbfgs.step([&] {
      lbfgs.zero_grad();
      Tensor loss = (features * net.gain - 1).pow(4).sum();
      loss.backward();
      return loss;
    });
    adam.zero_grad();
    scaler.scale(abs(net.phase).sum()).backward();
    scaler.step(adam);
    scaler.update();
    average.update();
  }

  std::vector<nn::CheckpointPart> parts() {
    return {{"lbfgs", lbfgs}, {"adam", adam}, {"scaler", scaler}, {"average", average}};
  }

  Net net;
  optim::LBFGS lbfgs{{net.gain}, {.max_iter = 1}};
  optim::Adam adam{{net.phase}, {.lr = 0.1}};
  optim::GradScaler scaler{{.growth_interval = 2}};
  nn::WeightAverage average{net, {.decay = 0.5}};
};

}  // namespace spool::test
