#include <spool/autograd/grad_mode.h>
#include <spool/nn/init.h>
#include <spool/nn/inventory.h>
#include <spool/runtime/no_init.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace spool::nn {

NoInit::NoInit() : previous_(std::exchange(detail::skips_init, true)) {}

NoInit::~NoInit() { detail::skips_init = previous_; }

}  // namespace spool::nn

namespace spool::nn::init {
namespace {

void check_has_shape(const char* op, const Tensor& weight) {
  if (!detail::is_placeholder(weight) || !weight.requires_grad()) return;
  detail::fail("{}: the parameter is empty; call a lazy layer once, which gives it its shape", op);
}

double fan(const char* op, const Tensor& weight, FanMode mode) {
  check_has_shape(op, weight);
  if (weight.ndim() < 2) {
    detail::fail("{}: the weight needs two or more axes, but it is {}", op, weight.shape());
  }
  if (weight.numel() == 0) return 1;
  const int64_t count = weight.numel() / weight.size(mode == FanMode::fan_in ? 0 : 1);
  return static_cast<double>(count);
}

double xavier_std(const char* op, const Tensor& weight, double gain) {
  return gain *
         std::sqrt(2 / (fan(op, weight, FanMode::fan_in) + fan(op, weight, FanMode::fan_out)));
}

double kaiming_std(const char* op, const Tensor& weight, const KaimingOptions& options) {
  return calculate_gain(options.nonlinearity, options.a) / std::sqrt(fan(op, weight, options.mode));
}

Tensor uniform_with_std(const Tensor& weight, double std) {
  return init::uniform_(weight, -std::sqrt(3.0) * std, std::sqrt(3.0) * std);
}

}  // namespace

Tensor uniform_(const Tensor& weight, double from, double to) {
  const detail::CalledOp called("uniform_");
  check_has_shape("uniform_", weight);
  const NoGrad no_grad;
  return weight.uniform_(from, to);
}

Tensor normal_(const Tensor& weight, double mean, double std) {
  const detail::CalledOp called("normal_");
  check_has_shape("normal_", weight);
  const NoGrad no_grad;
  return weight.normal_(mean, std);
}

Tensor constant_(const Tensor& weight, double value) {
  const detail::CalledOp called("constant_");
  check_has_shape("constant_", weight);
  const NoGrad no_grad;
  return detail::skip_init(weight) ? weight : weight.fill_(value);
}

Tensor zeros_(const Tensor& weight) {
  const detail::CalledOp called("zeros_");
  return constant_(weight, 0);
}
Tensor ones_(const Tensor& weight) {
  const detail::CalledOp called("ones_");
  return constant_(weight, 1);
}

double calculate_gain(Nonlinearity nonlinearity, double negative_slope) {
  switch (nonlinearity) {
    case Nonlinearity::tanh:
      return 5.0 / 3;
    case Nonlinearity::relu:
      return std::sqrt(2.0);
    case Nonlinearity::leaky_relu:
      return std::sqrt(2 / (1 + negative_slope * negative_slope));
    case Nonlinearity::selu:
      return 0.75;
    default:
      return 1;
  }
}

Tensor xavier_uniform_(const Tensor& weight, double gain) {
  const detail::CalledOp called("xavier_uniform_");
  return uniform_with_std(weight, xavier_std("xavier_uniform_", weight, gain));
}

Tensor xavier_normal_(const Tensor& weight, double gain) {
  const detail::CalledOp called("xavier_normal_");
  return init::normal_(weight, 0, xavier_std("xavier_normal_", weight, gain));
}

Tensor kaiming_uniform_(const Tensor& weight, const KaimingOptions& options) {
  const detail::CalledOp called("kaiming_uniform_");
  return uniform_with_std(weight, kaiming_std("kaiming_uniform_", weight, options));
}

Tensor kaiming_normal_(const Tensor& weight, const KaimingOptions& options) {
  const detail::CalledOp called("kaiming_normal_");
  return init::normal_(weight, 0, kaiming_std("kaiming_normal_", weight, options));
}

}  // namespace spool::nn::init
