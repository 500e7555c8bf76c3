#pragma once

// What DetectNan does at the launch point.

#include <spool/runtime/launch.h>
#include <spool/tensor/errors/called_op.h>

#include <utility>

namespace spool::detail {

/// While this is set, kernels start through `start_guarded`.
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

using ComposedOp = CalledOp;

/// Runs the kernel, and throws if it leaves a NaN in an output, unless it is a copy or was asked
/// to write one. The error says whether the NaN came in or was made.
void start_guarded(KernelStarter start, Backend& backend, const void* kernel,
                   const Operands& operands, TensorList outputs, TensorList inputs);

[[noreturn]] void refuse_nan_input(const char* op);

/// These wait for the values. Undefined tensors hold neither.
bool contains_nan(TensorList tensors);
bool contains_infinity(TensorList tensors);

}  // namespace spool::detail
