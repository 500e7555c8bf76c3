#pragma once

// Layers that change the size of images, and have no weights.

#include <spool/nn/layers/layers.h>
#include <spool/ops/vision/vision.h>

#include <utility>

namespace spool::nn {

/// See `interpolate`.
struct Upsample : detail::Stateless {
  explicit Upsample(InterpolateOptions how) : options(std::move(how)) {}
  Tensor operator()(const Tensor& x) const;

  InterpolateOptions options;
};

/// See `pixel_shuffle`.
struct PixelShuffle : detail::Stateless {
  explicit PixelShuffle(int64_t factor) : upscale_factor(factor) {}
  Tensor operator()(const Tensor& x) const;

  int64_t upscale_factor;
};

/// See `pixel_unshuffle`.
struct PixelUnshuffle : detail::Stateless {
  explicit PixelUnshuffle(int64_t factor) : downscale_factor(factor) {}
  Tensor operator()(const Tensor& x) const;

  int64_t downscale_factor;
};

}  // namespace spool::nn
