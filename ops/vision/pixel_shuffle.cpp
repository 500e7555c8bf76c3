#include <spool/ops/support.h>
#include <spool/ops/vision/vision.h>
#include <spool/tensor/errors/called_op.h>

namespace spool {
namespace {

using namespace detail;

void check_shuffle(const char* op, const Tensor& x, int64_t factor) {
  constexpr int64_t most = 1 << 15;
  if (x.ndim() < 3) fail("{}: the input must be [..., C, H, W], but it is {}", op, x.shape());
  if (factor < 1 || factor > most) {
    fail("{}: the factor is {}, but it must be from 1 to {}", op, factor, most);
  }
}

/// Copies `blocks`, which are [..., C, ...] with five axes from C on, merging its axes after C in
/// pairs if it `spreads` and otherwise the first two into C. Channels that are last in `x` stay so.
Tensor merged(const Tensor& x, const Tensor& blocks, bool spreads) {
  Tensor y;
  if (x.size(-3) == 1 || x.stride(-3) != 1) {
    y = blocks.contiguous();
  } else if (spreads) {
    y = blocks.movedim(-5, -1).contiguous().movedim(-1, -5);
  } else {
    y = blocks.movedim({-2, -1}, {-5, -4}).contiguous().movedim({-5, -4}, {-2, -1});
  }
  if (same_storage(y, x)) y = y.clone();
  return spreads ? y.flatten(-2).flatten(-3, -2) : y.flatten(-5, -3);
}

}  // namespace

Tensor pixel_shuffle(const Tensor& x, int64_t upscale_factor) {
  const CalledOp called("pixel_shuffle");
  const int64_t r = upscale_factor;
  check_shuffle("pixel_shuffle", x, r);
  if (x.size(-3) % (r * r) != 0) {
    fail("pixel_shuffle: the channels of {} must be a multiple of {} squared", x.shape(), r);
  }
  const Tensor blocks = x.unflatten(-3, {x.size(-3) / (r * r), r, r});
  return merged(x, blocks.movedim({-4, -3}, {-3, -1}), true);
}

Tensor pixel_unshuffle(const Tensor& x, int64_t downscale_factor) {
  const CalledOp called("pixel_unshuffle");
  const int64_t r = downscale_factor;
  check_shuffle("pixel_unshuffle", x, r);
  if (x.size(-2) % r != 0 || x.size(-1) % r != 0) {
    fail("pixel_unshuffle: the height and width of {} must be multiples of {}", x.shape(), r);
  }
  const Tensor blocks = x.unflatten(-2, {x.size(-2) / r, r}).unflatten(-1, {x.size(-1) / r, r});
  return merged(x, blocks.movedim({-3, -1}, {-4, -3}), false);
}

}  // namespace spool
