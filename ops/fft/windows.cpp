#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/fft/fft.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <cmath>
#include <numbers>

namespace spool {
namespace {

using namespace detail;

/// `shape(x)` in float64, for x from -1 at a symmetric window's first point to 1 at its last.
template <class Formula>
Tensor window(const char* op, int64_t length, bool periodic, const TensorOptions& options,
              const Formula& shape) {
  const CalledOp called(op);
  const DType dtype = options.dtype.value_or(float32);
  if (!is_floating_point(dtype)) fail("{}: {} is not a floating dtype; ask for one", op, dtype);
  if (length < 0) fail("{}: the length is {}; give one that is not negative", op, length);
  if (length <= 1) return ones({length}, options);
  const double middle = static_cast<double>(periodic ? length : length - 1) / 2;
  const Tensor x = (arange(length, {float64, options.device}) - middle) / middle;
  return finish_creation(to(shape(x), dtype), options);
}

Tensor cosine_window(const char* op, int64_t length, bool periodic, double alpha, double beta,
                     const TensorOptions& options) {
  return window(op, length, periodic, options,
                [&](const Tensor& x) { return alpha + beta * cos(std::numbers::pi * x); });
}

/// I0(`beta` * sqrt(t)) / I0(`beta`) for t in [0, 1], from the power series of the Bessel function.
Tensor bessel_ratio(double beta, const Tensor& t) {
  std::vector<double> terms = {1};
  double total = 1;
  while (terms.back() > 0x1p-54 * total) {
    const double ratio = beta / static_cast<double>(2 * terms.size());
    total += terms.emplace_back(terms.back() * ratio * ratio);
  }
  Tensor sum = zeros_like(t);
  for (auto term = terms.rbegin(); term != terms.rend(); ++term) sum = std::move(sum) * t + *term;
  return sum / total;
}

}  // namespace

Tensor hann_window(int64_t length, Flag periodic, const TensorOptions& options) {
  return cosine_window("hann_window", length, periodic, 0.5, 0.5, options);
}

Tensor hamming_window(int64_t length, Flag periodic, double alpha, double beta,
                      const TensorOptions& options) {
  return cosine_window("hamming_window", length, periodic, alpha, beta, options);
}
Tensor hamming_window(int64_t length, Flag periodic, const TensorOptions& options) {
  return hamming_window(length, periodic, 0.54, 0.46, options);
}

Tensor blackman_window(int64_t length, Flag periodic, const TensorOptions& options) {
  // 0.42 + 0.5 cos(a) + 0.08 cos(2a), factored so that the ends are exactly 0.
  return window("blackman_window", length, periodic, options, [](const Tensor& x) {
    const Tensor cosine = cos(std::numbers::pi * x);
    return (1 + cosine) * (0.34 + 0.16 * cosine);
  });
}

Tensor bartlett_window(int64_t length, Flag periodic, const TensorOptions& options) {
  return window("bartlett_window", length, periodic, options,
                [](const Tensor& x) { return 1 - abs(x); });
}

Tensor kaiser_window(int64_t length, Flag periodic, double beta, const TensorOptions& options) {
  // Soon after this, I0(beta) overflows a double.
  constexpr double max_beta = 700;
  if (!(std::abs(beta) <= max_beta)) {
    fail("kaiser_window: beta is {}; give one from 0 to {}", beta, max_beta);
  }
  return window("kaiser_window", length, periodic, options,
                [&](const Tensor& x) { return bessel_ratio(beta, 1 - square(x)); });
}
Tensor kaiser_window(int64_t length, Flag periodic, const TensorOptions& options) {
  return kaiser_window(length, periodic, 12, options);
}

#define SPOOL_PERIODIC(name) \
  Tensor name(int64_t length, const TensorOptions& options) { return name(length, true, options); }

SPOOL_PERIODIC(hann_window)
SPOOL_PERIODIC(hamming_window)
SPOOL_PERIODIC(blackman_window)
SPOOL_PERIODIC(bartlett_window)
SPOOL_PERIODIC(kaiser_window)

}  // namespace spool
