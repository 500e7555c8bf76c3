#include <spool/backends/kernels/variates.h>
#include <spool/ops/check_elements.h>
#include <spool/ops/copy.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/random/variates.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

namespace spool {

using namespace detail;

namespace {

using Variate = kernel::Variate::Distribution;

Tensor for_kernel(const Tensor& x, const Shape& shape) {
  return to(detach(x), float64).expand(shape).contiguous();
}

Tensor drawn(const char* op, Variate distribution, const Tensor& parameters, const Shape& shape,
             Generator& generator) {
  Tensor out = allocate(op, shape, float64, parameters.device());
  const kernel::Variate draw = {distribution, generator.initial_seed(),
                                take_blocks(generator, out.numel())};
  launch(op, draw, {out}, {for_kernel(parameters, shape)});
  return out;
}

/// The derivative of `draws` by `concentration`. The draws are a function of the concentration, so
/// its own derivative is a total one: a central difference along their path.
Tensor slope_of(const Tensor& draws, const Tensor& concentration) {
  const Shape& shape = shape_of(draws);
  const Tensor slope = allocate("rsample", shape, float64, draws.device());
  launch("rsample", kernel::LogGammaSlope{}, {slope},
         {for_kernel(concentration, shape), for_kernel(draws, shape),
          for_kernel(digamma(detach(concentration) + 1), shape)});
  return record("rsample", slope, {concentration}, saved(draws, concentration, slope),
                [](const Tensor& grad, const Tensor& y, const Tensor& a, const Tensor& h) {
                  const Tensor step = 1e-5 * detach(a);
                  const Tensor rise = step * h;
                  return grad * (slope_of(y + rise, a + step) - slope_of(y - rise, a - step)) /
                         (2 * step);
                });
}

}  // namespace

Tensor detail::log_gamma_draws(const Tensor& concentration, const Shape& shape,
                               Generator& generator) {
  // The slope grows as 1 / a^2, and must stay finite.
  const Tensor a = clamp_min(to(concentration, float64), 1e-150);
  const Tensor draws = drawn("rsample", Variate::log_gamma, a, shape, generator);
  return record("rsample", draws, {a}, saved(draws, a),
                [](const Tensor& grad, const Tensor& y, const Tensor& saved_a) {
                  return grad * slope_of(y, saved_a);
                });
}

Tensor poisson(const Tensor& rates, Generator& generator) {
  const CalledOp called("poisson");
  check_floating("poisson", rates);
  check_not_negative("poisson", "the rate", rates);
  return to(drawn("poisson", Variate::poisson, rates, shape_of(rates), generator), rates.dtype());
}

}  // namespace spool
