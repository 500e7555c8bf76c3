#pragma once

// The checks that LossCurve and Progress share.

#include <spool/io/fs/extensions.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/tensor.h>

#include <string>

namespace spool::detail {

inline double value_of_loss(const char* op, const Tensor& loss) {
  const CalledOp called(op);
  if (loss.numel() != 1) {
    fail("{}: the loss has shape {}; reduce it to one element, as with mean()", op, loss.shape());
  }
  return loss.item<double>();
}

inline void check_curve_extension(const std::string& path) {
  io::check_extension(path, {".svg"}, "save a loss curve as .svg");
}

}  // namespace spool::detail
