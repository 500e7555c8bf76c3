#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/nn/sequences.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/real_view.h>

#include <cmath>

namespace spool {
namespace {

using namespace detail;

constexpr const char* rotary_op = "rotary_embedding";

void check_constant(const char* name, const Tensor& x) {
  check_not_complex(rotary_op, x.dtype());
  if (is_recording({x})) fail("{}: {} get no gradient; give a detach() of them", rotary_op, name);
}

/// In float64, and in a shape that broadcasts to `x`.
Tensor positions_for(const Tensor& x, const RotaryOptions& options) {
  const Tensor& given = options.positions;
  if (!given.defined()) {
    return (arange(x.size(-2), {float64, x.device()}) + options.offset).unsqueeze(1);
  }
  check_constant("the positions", given);
  Shape shape = shape_of(given);
  while (given.ndim() == 2 && shape.size() < x.ndim() - 1) shape.insert(1, 1);
  const bool has_rank = given.ndim() == 1 || shape.size() == x.ndim() - 1;
  shape.push_back(1);
  if (!has_rank || !broadcasts_to(shape, shape_of(x)) ||
      (given.ndim() <= 2 && given.size(-1) != x.size(-2))) {
    fail(
        "{}: the positions are {}, but for the input {} they must be [L] or [N, L], or have an "
        "axis for each of its own but the last",
        rotary_op, given.shape(), x.shape());
  }
  return given.to(float64).reshape(shape) + options.offset;
}

Tensor frequencies_for(const Tensor& x, const RotaryOptions& options) {
  const int64_t pairs = x.size(-1) / 2;
  if (const Tensor& given = options.frequencies; given.defined()) {
    check_constant("the frequencies", given);
    if (shape_of(given) != Shape(pairs)) {
      fail("{}: the frequencies must be [{}] for the input {}, but they are {}", rotary_op, pairs,
           x.shape(), given.shape());
    }
    return given.to(float64);
  }
  if (!(options.base > 0)) fail("{}: base is {}, but it must be positive", rotary_op, options.base);
  const double step = -std::log(options.base) / static_cast<double>(pairs);
  return exp(arange(pairs, {float64, x.device()}) * step);
}

/// `cosines` and `sines` broadcast to the first elements of the pairs.
Tensor rotate(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool interleaved) {
  const Tensor y = allocate_like(x, x.dtype());
  const auto part = [&](const Tensor& whole, int64_t which) {
    const int64_t pairs = x.size(-1) / 2;
    const Tensor values = whole.detach();
    return interleaved ? values.unflatten(-1, {pairs, 2}).select(-1, which)
                       : values.narrow(-1, which * pairs, pairs);
  };
  const Tensor first = part(x, 0);
  const Tensor second = part(x, 1);
  sub_out(part(y, 0), first * cosines, second * sines);
  add_out(part(y, 1), second * cosines, first * sines);
  return record(rotary_op, y, {x}, saved(cosines, sines),
                [interleaved](const Tensor& grad, const Tensor& cosines, const Tensor& sines) {
                  return rotate(grad, cosines, -sines, interleaved);
                });
}

}  // namespace

Tensor rotary_embedding(const Tensor& x, const RotaryOptions& options) {
  const CalledOp called("rotary_embedding");
  check_floating(rotary_op, x);
  if (x.ndim() < 2 || x.size(-1) % 2 != 0) {
    fail("{}: the input must be [..., L, D] with an even D, but it is {}", rotary_op, x.shape());
  }
  const Tensor angles = positions_for(x, options) * frequencies_for(x, options);
  const DType dtype = compute_type(x.dtype());
  return rotate(x, cos(angles).to(dtype), sin(angles).to(dtype), options.interleaved);
}

}  // namespace spool
