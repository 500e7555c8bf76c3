#include <spool/nn/layers/channelwise.h>
#include <spool/nn/layers/new_parameter.h>
#include <spool/ops/nn/channelwise.h>
#include <spool/tensor/errors/called_op.h>

namespace spool::nn {

using namespace detail;

Tensor Dropout1d::operator()(const Tensor& x) const {
  const CalledOp called("Dropout1d");
  return dropout1d(x, p, training);
}

Tensor Dropout2d::operator()(const Tensor& x) const {
  const CalledOp called("Dropout2d");
  return dropout2d(x, p, training);
}

Tensor Dropout3d::operator()(const Tensor& x) const {
  const CalledOp called("Dropout3d");
  return dropout3d(x, p, training);
}

PReLU::PReLU(int64_t num_parameters, double init)
    : weight(constant_parameter("PReLU", num_parameters, init)) {}

Tensor PReLU::operator()(const Tensor& x) const {
  const CalledOp called("PReLU");
  return prelu(x, weight);
}

}  // namespace spool::nn
