#pragma once

#include <spool/nn/optim/optim.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace spool::optim {

struct GradScalerOptions {
  double init_scale = 65536;
  /// Multiplies the scale after `growth_interval` iterations in a row with finite gradients.
  double growth_factor = 2;
  /// Multiplies the scale after an iteration with an infinite or NaN gradient.
  double backoff_factor = 0.5;
  int64_t growth_interval = 2000;
  /// If false, nothing is scaled or checked, and `step` only calls the optimiser's.
  bool enabled = true;
};

/// Scales a loss so that small gradients do not underflow in float16, and skips the steps whose
/// gradients overflow. An iteration calls `scale`, then `step` for each optimiser, then `update`.
class GradScaler {
 public:
  explicit GradScaler(const GradScalerOptions& options = {});
  GradScaler(GradScaler&&) noexcept;
  GradScaler& operator=(GradScaler&&) noexcept;
  ~GradScaler();

  /// `loss` times the scale, in at least float32.
  Tensor scale(const Tensor& loss);
  /// Divides the optimiser's gradients by the scale, as for clipping. `step` does so otherwise.
  void unscale_(Optimizer& optimizer);
  /// Steps the optimiser unless one of its gradients is infinite or NaN, and says whether it did.
  bool step(Optimizer& optimizer);
  /// Ends the iteration, and adjusts the scale or sets it to `new_scale`.
  void update(std::optional<double> new_scale = {});

  /// The present scale, which is 1 if the scaler is not enabled.
  double get_scale() const;
  bool is_enabled() const;
  /// The options, each with a function that changes it.
  double get_growth_factor() const;
  void set_growth_factor(double factor);
  double get_backoff_factor() const;
  void set_backoff_factor(double factor);
  int64_t get_growth_interval() const;
  void set_growth_interval(int64_t interval);

  /// What the next iteration starts from, even if this one's `update` is still to come.
  TensorMap state_dict() const;
  /// Resumes exactly where the scaler that gave `state` was. If it throws, nothing has changed.
  void load_state_dict(const TensorMap& state);

 private:
  struct State;

  detail::CheckedPointer<std::unique_ptr<State>> state_;
};

}  // namespace spool::optim
