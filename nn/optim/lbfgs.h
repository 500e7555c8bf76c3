#pragma once

#include <spool/nn/optim/optim.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace spool::optim {

/// How far L-BFGS moves along a direction: by `lr`, or as far as meets the strong Wolfe conditions.
enum class LineSearch { none, strong_wolfe };

struct LBFGSOptions {
  /// The length of a move, or the first that the line search tries.
  double lr = 1;
  /// The most iterations in one step.
  int64_t max_iter = 20;
  /// A step starts no iteration after this many calls of the closure. Unset, 1.25 `max_iter`.
  std::optional<int64_t> max_eval = {};
  /// A step ends when no element of the gradient is larger.
  double tolerance_grad = 1e-7;
  /// A step ends when an iteration changes the loss, or every element of the parameters, by less.
  double tolerance_change = 1e-9;
  /// How many moves it remembers. Each takes twice the memory of the parameters.
  int64_t history_size = 100;
  LineSearch line_search_fn = LineSearch::strong_wolfe;
};

/// Limited-memory BFGS, for a smooth loss over all of the data. Its `step` takes a closure. If that
/// throws, the parameters are those of the last finished iteration.
class LBFGS : public Optimizer {
 public:
  /// The parameters are floating or complex leaves, each listed once. They make the only group.
  explicit LBFGS(const std::vector<Tensor>& parameters, const LBFGSOptions& options = {});

  const LBFGSOptions& options() const;
  /// Adds each element's magnitude times its strength to what is minimised, which makes some
  /// exactly zero. Each of `strengths` broadcasts to its parameter, or is undefined for no penalty.
  void set_l1_penalty(const std::vector<Tensor>& strengths);
  TensorMap state_dict() const override;
  void load_state_dict(const TensorMap& state) override;

 private:
  Tensor step_with(const detail::Closure& closure) override;
};

}  // namespace spool::optim
