#pragma once

// Cuts one pass of a convolution into smaller convolutions that threads can run independently.

#include <spool/backends/cpu/convolution/convolution.h>

#include <array>
#include <cstdint>
#include <vector>

namespace spool::detail::cpu {

/// A height and a width.
using Extent = std::array<int64_t, 2>;

/// Whole images, or a band of one image. Either way its pixels are consecutive in x and in y.
struct ImageBlock {
  struct Geometry {
    int64_t images;
    Extent x_size;
    Extent y_size;
    Extent padding_before;
    Extent padding_after;
    bool operator==(const Geometry&) const = default;
  };

  Geometry geometry;
  /// Its first pixel in each operand, counted through the whole batch.
  int64_t x_pixel;
  int64_t y_pixel;
};

/// Consecutive channels of one operand.
struct Channels {
  int64_t first;
  int64_t count;
};

/// One thread's work: some blocks, on a slice of the channels that the pass makes. Those are x's in
/// backward_data, and otherwise y's. With groups, a slice is whole groups of both.
struct Share {
  std::vector<ImageBlock> blocks;
  Channels x;
  Channels y;
  /// Which part of the pixels its blocks are. The parts' weight gradients must be added up.
  int64_t part;
};

/// At most `threads` shares, in the order of their parts. Together they write each element of x or
/// y once or, in backward_weight, read each element of y once.
std::vector<Share> split_convolution(const ConvolutionCall& call, int64_t threads);

}  // namespace spool::detail::cpu
