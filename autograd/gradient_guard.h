#pragma once

#include <spool/autograd/entry.h>
#include <spool/runtime/nan_guard.h>

#include <vector>

namespace spool::detail {

/// What DetectNan does in one backward pass. It checks a gradient wherever one comes from, so the
/// first check to fail names the source. Launches go unchecked while it exists, since a rule may
/// make a NaN and then mask it.
class GradientGuard {
 public:
  explicit GradientGuard(const char* op) : op_(op) {}

  void check_seed(const Tensor& seed) const;
  /// Comes before the entry's saved values are unpacked, which frees them.
  void begin_step(Entry& entry);
  /// `grad` is what the current step's rule returned.
  void check_rule_result(const Tensor& grad) const;
  /// These three check the gradient of an output of `entry`: as summed and then rounded to `dtype`,
  /// after its hooks, and once it has been added to `grad()`.
  void check_sum(const Entry& entry, const Tensor& grad, DType dtype) const;
  void check_hooked(const Entry& entry, const Tensor& grad) const;
  void check_accumulated(const Entry& entry, GradSlot& slot) const;

 private:
  /// Throws if the step's op, or one that led to it, saved a NaN, and names the earliest.
  void check_forward_pass() const;

  const NanGuardPause pause_;
  const char* op_;
  Entry* step_ = nullptr;
  std::vector<SavedValue> saved_;
};

}  // namespace spool::detail
