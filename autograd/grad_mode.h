#pragma once

namespace spool {

/// Whether this thread records ops. Inside a rule it is true only under `create_graph`.
bool is_grad_enabled();

/// Turns recording on or off for this thread until the end of the scope.
class GradMode {
 public:
  [[nodiscard]] explicit GradMode(bool enabled);
  ~GradMode();
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;

 private:
  bool previous_;
};

/// Records nothing on this thread until the end of the scope.
class NoGrad : GradMode {
 public:
  [[nodiscard]] NoGrad() : GradMode(false) {}
};

/// Until the end of the scope, the first op on this thread that makes a NaN, passes one on or gives
/// a gradient that is not finite throws an Error that names it and its line. It reads every result:
/// for debugging only.
class DetectNan {
 public:
  [[nodiscard]] DetectNan();
  ~DetectNan();
  DetectNan(const DetectNan&) = delete;
  DetectNan& operator=(const DetectNan&) = delete;

 private:
  bool previous_;
};

}  // namespace spool
