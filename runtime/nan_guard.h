#pragma once

// DetectNan's stage: see Note [Stages].

#include <spool/runtime/command.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/errors/called_op.h>

#include <utility>
#include <vector>

namespace spool::detail {

/// Whether this thread is inside DetectNan.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local bool launches_refuse_nan;

/// Turns the guard off until the end of the scope.
class NanGuardPause {
 public:
  NanGuardPause() : was_on_(std::exchange(launches_refuse_nan, false)) {}
  ~NanGuardPause() { launches_refuse_nan = was_on_; }
  NanGuardPause(const NanGuardPause&) = delete;
  NanGuardPause& operator=(const NanGuardPause&) = delete;

 private:
  bool was_on_;
};

/// Looks at one command's operands before and after it runs. Outside DetectNan it does nothing.
class NanCheck {
 public:
  explicit NanCheck(const Command& command);
  /// Throws if an output holds a NaN. The error says whether the NaN came in or was made.
  void check_outputs() const;

 private:
  const char* op_;
  std::vector<Tensor> outputs_;
  bool came_in_ = false;
};

[[noreturn]] void refuse_nan_input(const char* op);

/// These wait for the values. Undefined tensors hold neither.
bool contains_nan(TensorList tensors);
bool contains_infinity(TensorList tensors);

}  // namespace spool::detail
