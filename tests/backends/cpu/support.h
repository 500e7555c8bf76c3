#pragma once

#include <spool/spool.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "tests/support/thread_count.h"

namespace spool::test {

/// Runs `check` in a forked child. A child that hangs is killed, and so fails.
inline bool holds_in_child(const std::function<bool()>& check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

/// A function of random float32 tensors, with its value and gradients in float64 as the reference.
class Checked {
 public:
  using Function = std::function<Tensor(const std::vector<Tensor>&)>;

  Checked(const std::vector<Shape>& shapes, Function f) : f_(std::move(f)) {
    for (const Shape& shape : shapes) inputs_.push_back(randn(shape));
    seed_ = randn(f_(inputs_).shape());
    const ThreadCount alone(1);
    expected_ = results(float64);
  }

  /// The largest error of the value or a gradient, relative to its largest element.
  double error(DType dtype = float32) const {
    const std::vector<Tensor> got = results(dtype);
    std::vector<Tensor> errors;
    for (size_t i = 0; i < got.size(); ++i) {
      errors.push_back((got[i] - expected_[i]).abs().amax() / (expected_[i].abs().amax() + 1e-30));
    }
    return stack(errors).amax().item<double>();
  }

  bool is_right(DType dtype = float32) const { return error(dtype) < 2e-5; }

 private:
  std::vector<Tensor> results(DType dtype) const {
    std::vector<Tensor> leaves;
    for (const Tensor& input : inputs_) leaves.push_back(input.to(dtype).detach().requires_grad_());
    const Tensor y = f_(leaves);
    std::vector<Tensor> all = grad(y, leaves, {.grad_outputs = {seed_.to(dtype)}});
    all.push_back(y.detach());
    return all;
  }

  Function f_;
  std::vector<Tensor> inputs_;
  Tensor seed_;
  std::vector<Tensor> expected_;
};

/// In float64 this runs on the direct kernel, and in float32 on another if it is large enough.
inline Checked checked_conv2d(const Shape& x, const Shape& weight,
                              const ConvOptions& options = {}) {
  return {{x, weight, Shape(weight[0])},
          [options](const std::vector<Tensor>& t) { return conv2d(t[0], t[1], t[2], options); }};
}

}  // namespace spool::test
