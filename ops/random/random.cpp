#include <spool/backends/math/philox.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/random/dropout_draw.h>
#include <spool/ops/random/random.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/reduce/sorting.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/runtime/no_init.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/real_view.h>

#include <cmath>
#include <limits>
#include <vector>

namespace spool {

using namespace detail;

namespace {

using kernel::Random;
using Distribution = Random::Distribution;

/// `draw` with the blocks of the stream that it needs for `count` elements, which no later draw
/// gets.
Random issued(Random draw, int64_t count, DType dtype, Generator& generator) {
  const int per_block = philox::elements_per_block(draw.distribution, dtype == float64);
  draw.seed = generator.initial_seed();
  draw.first_block = take_blocks(generator, (count + per_block - 1) / per_block);
  return draw;
}

/// Fills a contiguous `out`. The parts of a complex number are drawn separately.
void fill_with(const char* op, const Random& draw, const Tensor& out, Generator& generator) {
  if (out.is_complex()) return fill_with(op, draw, alias_as_real(out), generator);
  launch(op, issued(draw, out.numel(), out.dtype(), generator), {out});
}

Tensor drawn(const char* op, const Random& draw, const Shape& shape, DType dtype,
             Generator& generator, const TensorOptions& options) {
  Tensor out = allocate(op, shape, dtype, options.device ? *options.device : default_device());
  fill_with(op, draw, out, generator);
  return finish_creation(std::move(out), options);
}

/// For the draws that weights start from, which NoInit leaves out.
Tensor drawn_weight(const char* op, const Random& draw, const Shape& shape, DType dtype,
                    Generator& generator, const TensorOptions& options) {
  if (!skips_init) return drawn(op, draw, shape, dtype, generator, options);
  const Tensor out = allocate(op, shape, dtype, options.device.value_or(default_device()));
  return finish_creation(leave_unset(out), options);
}

/// Element i of the draw goes to the i-th element in row-major order, whatever the layout of `x`.
Tensor overwritten(const char* op, const Random& draw, const Tensor& x, Generator& generator) {
  if (x.is_contiguous() && !x.requires_grad() && !impl_of(x).base) {
    fill_with(op, draw, x, generator);
  } else {
    assign(op, x, drawn(op, draw, shape_of(x), x.dtype(), generator, x.options()));
  }
  return x;
}

void check_continuous(const char* op, DType dtype) {
  if (!is_differentiable(dtype)) {
    fail("{}: needs a floating dtype, not {}; randint draws integers", op, dtype);
  }
}

void check_probability(const char* op, double p) {
  if (!(p >= 0 && p <= 1)) fail("{}: the probability is {}; it must be from 0 to 1", op, p);
}

Random uniform_draw(const char* op, DType dtype, double from, double to) {
  check_continuous(op, dtype);
  if (!(from <= to) || !std::isfinite(to - from) || !can_hold(compute_type(dtype), to - from)) {
    fail("{}: cannot draw {} from {} to {}; the range must rise and be finite", op, dtype, from,
         to);
  }
  check_holds(op, dtype, from);
  check_holds(op, dtype, to);
  return {.distribution = Distribution::uniform, .a = from, .b = to};
}

/// From 0 to 1, for an op that samples with them.
Tensor uniform_float64(const Shape& shape, Device device, Generator& generator) {
  return drawn("rand", uniform_draw("rand", float64, 0, 1), shape, float64, generator,
               {.device = device});
}

Random normal_draw(const char* op, DType dtype, double mean, double std) {
  check_continuous(op, dtype);
  if (!(std >= 0)) fail("{}: the standard deviation is {}; it must be 0 or more", op, std);
  // The two parts share the variance.
  if (is_complex(dtype)) std *= math::sqrt_half;
  return {.distribution = Distribution::normal, .a = mean, .b = std};
}

/// Throws unless `dtype` holds every integer from `lowest` to `highest`.
void check_exact(const char* op, DType dtype, int64_t lowest, int64_t highest) {
  check_not_complex(op, dtype);
  const int64_t limit = is_floating_point(dtype) ? int64_t{1} << dtype_traits(dtype).digits : 0;
  const bool holds = is_floating_point(dtype) ? lowest >= -limit && highest <= limit
                     : dtype == bool_         ? lowest >= 0 && highest <= 1
                                              : can_hold(dtype, lowest) && can_hold(dtype, highest);
  if (!holds) {
    fail("{}: {} cannot hold every integer from {} to {}; use a wider dtype", op, dtype, lowest,
         highest);
  }
}

TensorOptions like(const Tensor& x, const TensorOptions& options) {
  return {options.dtype.value_or(x.dtype()), options.device.value_or(x.device()),
          options.requires_grad};
}

/// It waits for the values, since a draw from invalid weights would give no sign of it.
void check_weights(const Tensor& weights, int64_t needed) {
  const Tensor valid = all(isfinite(weights) & (weights >= 0));
  if (!is_true(valid)) fail("multinomial: a weight is negative, infinite or NaN");
  const auto fewest = amin(count_nonzero(weights, -1)).item<int64_t>();
  if (fewest == 0) fail("multinomial: a row of weights is all zeros");
  if (fewest < needed) {
    fail("multinomial: cannot draw {} without replacement from {} positive weights", needed,
         fewest);
  }
}

}  // namespace

Random detail::dropout_draw(double p, int64_t count, Generator& generator) {
  const Random draw = {
      .distribution = Distribution::dropout, .a = 1 - p, .b = p < 1 ? 1 / (1 - p) : 0};
  return issued(draw, count, float32, generator);
}

// Its derivative is the same draw over the gradient, so no mask is kept.
Tensor detail::dropped(const Tensor& x, const Random& draw) {
  Tensor y = allocate("dropout", shape_of(x), x.dtype(), x.device());
  if (!x.is_contiguous()) launch_copy("dropout", y, x);
  launch("dropout", draw, {y}, {x.is_contiguous() ? x : y});
  return record("dropout", y, {x}, saved(),
                [draw](const Tensor& grad) { return dropped(grad, draw); });
}

Tensor rand(const Shape& shape, Generator& generator, const TensorOptions& options) {
  const CalledOp called("rand");
  const DType dtype = options.dtype.value_or(float32);
  return drawn_weight("rand", uniform_draw("rand", dtype, 0, 1), shape, dtype, generator, options);
}

Tensor randn(const Shape& shape, Generator& generator, const TensorOptions& options) {
  const CalledOp called("randn");
  const DType dtype = options.dtype.value_or(float32);
  return drawn_weight("randn", normal_draw("randn", dtype, 0, 1), shape, dtype, generator, options);
}

Tensor normal(double mean, double std, const Shape& shape, Generator& generator,
              const TensorOptions& options) {
  const CalledOp called("normal");
  const DType dtype = options.dtype.value_or(float32);
  return drawn_weight("normal", normal_draw("normal", dtype, mean, std), shape, dtype, generator,
                      options);
}

Tensor randint(int64_t low, int64_t high, const Shape& shape, Generator& generator,
               const TensorOptions& options) {
  const CalledOp called("randint");
  if (low >= high) fail("randint: no integer lies from {} up to but not including {}", low, high);
  const DType dtype = options.dtype.value_or(int64);
  check_exact("randint", dtype, low, high - 1);
  const Random draw = {.distribution = Distribution::integer,
                       .low = low,
                       .range = math::wrapping(high) - math::wrapping(low)};
  return drawn("randint", draw, shape, dtype, generator, options);
}

Tensor randperm(int64_t n, Generator& generator, const TensorOptions& options) {
  const CalledOp called("randperm");
  if (n < 0) fail("randperm: n is {}; it must be 0 or more", n);
  const DType dtype = options.dtype.value_or(int64);
  if (n > 0) check_exact("randperm", dtype, 0, n - 1);
  // Two of these keys tie, and so keep their order, with probability 2^-63.
  const Tensor keys =
      randint(0, std::numeric_limits<int64_t>::max(), {n}, generator, {.device = options.device});
  if (!has_kernel<kernel::OrderRandomKeys>(keys.device(), int64)) {
    return finish_creation(to(argsort(keys), dtype), options);
  }
  const Tensor order = allocate_like(keys, int64);
  launch("randperm", kernel::OrderRandomKeys{}, {order}, {keys});
  return finish_creation(to(order, dtype), options);
}

Tensor rand(const Shape& shape, const TensorOptions& options) {
  return rand(shape, default_generator(), options);
}

Tensor randn(const Shape& shape, const TensorOptions& options) {
  return randn(shape, default_generator(), options);
}

Tensor normal(double mean, double std, const Shape& shape, const TensorOptions& options) {
  return normal(mean, std, shape, default_generator(), options);
}

Tensor randint(int64_t low, int64_t high, const Shape& shape, const TensorOptions& options) {
  return randint(low, high, shape, default_generator(), options);
}

Tensor randint(int64_t high, const Shape& shape) { return randint(0, high, shape); }

Tensor randperm(int64_t n, const TensorOptions& options) {
  return randperm(n, default_generator(), options);
}

Tensor rand_like(const Tensor& x, const TensorOptions& options) {
  const CalledOp called("rand_like");
  return rand(shape_of(x), like(x, options));
}

Tensor randn_like(const Tensor& x, const TensorOptions& options) {
  const CalledOp called("randn_like");
  return randn(shape_of(x), like(x, options));
}

Tensor randint_like(const Tensor& x, int64_t low, int64_t high, const TensorOptions& options) {
  const CalledOp called("randint_like");
  return randint(low, high, shape_of(x), like(x, options));
}

Tensor bernoulli(const Tensor& probabilities, Generator& generator) {
  const CalledOp called("bernoulli");
  check_floating("bernoulli", probabilities);
  const Tensor p = detach(probabilities);
  if (!is_true(all((p >= 0) & (p <= 1)))) {
    fail("bernoulli: a probability is NaN or lies outside 0 to 1");
  }
  return to(uniform_float64(shape_of(p), p.device(), generator) < p, p.dtype());
}

Tensor multinomial(const Tensor& weights, int64_t num_samples, Flag replacement,
                   Generator& generator) {
  const CalledOp called("multinomial");
  check_floating("multinomial", weights);
  if (weights.ndim() < 1 || weights.ndim() > 2 || weights.size(-1) == 0 || num_samples < 1) {
    fail(
        "multinomial: cannot draw {} from weights of shape {}; it needs a vector or a matrix of "
        "rows, and at least one draw",
        num_samples, shape_of(weights));
  }
  Shape shape = shape_of(weights);
  shape.back() = num_samples;
  if (weights.numel() == 0) return allocate("multinomial", shape, int64, weights.device());
  const Tensor wide = to(detach(weights), float64);
  check_weights(wide, replacement ? 1 : num_samples);

  if (replacement || num_samples == 1) {
    // The last bound is exactly 1, so a draw is below it, and never lands on a weight of 0.
    const Tensor totals = cumsum(wide / amax(wide, -1, true), -1);
    const Tensor bounds = totals / narrow(totals, -1, totals.size(-1) - 1, 1);
    return searchsorted(bounds, uniform_float64(shape, wide.device(), generator), true);
  }
  // Exponential keys: the k smallest of Exp(1) / weight are a sample without replacement.
  const Tensor exponentials = -log1p(-uniform_float64(shape_of(wide), wide.device(), generator));
  const Tensor keys = log(wide) - log(clamp_min(exponentials, 0x1p-54));
  return topk(keys, num_samples).indices;
}

Tensor uniform_(const Tensor& x, double from, double to, Generator& generator) {
  const CalledOp called("uniform_");
  const Random draw = uniform_draw("uniform_", x.dtype(), from, to);
  return skip_init(x) ? x : overwritten("uniform_", draw, x, generator);
}

Tensor normal_(const Tensor& x, double mean, double std, Generator& generator) {
  const CalledOp called("normal_");
  const Random draw = normal_draw("normal_", x.dtype(), mean, std);
  return skip_init(x) ? x : overwritten("normal_", draw, x, generator);
}

Tensor bernoulli_(const Tensor& x, double p, Generator& generator) {
  const CalledOp called("bernoulli_");
  check_probability("bernoulli_", p);
  check_not_complex("bernoulli_", x.dtype());
  return overwritten("bernoulli_", {.distribution = Distribution::bernoulli, .a = p}, x, generator);
}

Tensor dropout(const Tensor& x, double p, Flag training, Generator& generator) {
  const CalledOp called("dropout");
  check_probability("dropout", p);
  if (!training || p == 0) return x;
  check_floating("dropout", x);
  return dropped(x, dropout_draw(p, x.numel(), generator));
}

Tensor Tensor::uniform_(double from, double to) const { return spool::uniform_(*this, from, to); }
Tensor Tensor::normal_(double mean, double std) const { return spool::normal_(*this, mean, std); }
Tensor Tensor::bernoulli_(double p) const { return spool::bernoulli_(*this, p); }

}  // namespace spool
