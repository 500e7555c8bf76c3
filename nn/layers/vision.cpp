#include <spool/nn/layers/vision.h>
#include <spool/tensor/errors/called_op.h>

namespace spool::nn {

using detail::CalledOp;

Tensor Upsample::operator()(const Tensor& x) const {
  const CalledOp called("Upsample");
  return interpolate(x, options);
}

Tensor PixelShuffle::operator()(const Tensor& x) const {
  const CalledOp called("PixelShuffle");
  return pixel_shuffle(x, upscale_factor);
}

Tensor PixelUnshuffle::operator()(const Tensor& x) const {
  const CalledOp called("PixelUnshuffle");
  return pixel_unshuffle(x, downscale_factor);
}

}  // namespace spool::nn
