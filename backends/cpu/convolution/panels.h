#pragma once

// A weight packed as a matrix with a row for each tap and source channel, and a column for each
// target channel. It is cut into panels of as many columns as the registers can sum at once.

#include <spool/backends/cpu/convolution/correlation.h>
#include <spool/backends/cpu/convolution/prefetch_queue.h>

#include <cstdint>
#include <functional>

namespace spool::detail::cpu {

/// How many floats a vector holds.
int64_t float_lanes();

/// How many threads to cut a pass for. The engine gives a small one a single thread, so it has that
/// everywhere, and the same bits.
int64_t threads_for(const ConvolutionCall& call);

struct Panels {
  Panels(const kernel::Convolution& kernel, const Shape& weight);

  int64_t count() const { return groups * per_group; }
  int64_t depth() const { return taps * channels; }
  /// The elements from one panel to the next. The extra row is for the gradient of a bias.
  int64_t stride() const { return (depth() + 1) * width; }
  int64_t size() const { return count() * stride(); }

  int64_t first_channel(int64_t panel) const { return panel / per_group * channels; }
  int64_t first_column(int64_t panel) const {
    return panel / per_group * columns + panel % per_group * width;
  }
  int64_t columns_of(int64_t panel) const {
    return std::min(width, columns - panel % per_group * width);
  }

  int64_t groups;
  int64_t taps;
  // Of the source and of the target, in one group.
  int64_t channels;
  int64_t columns;
  int64_t per_group;
  /// Whole vectors. The last vector that a panel uses is padded with zeros.
  int64_t width;
};

void pack_panels(const kernel::Convolution& kernel, const View& weight, float* packed);

/// Copies `length` elements, from `offset` past each of `count` pointers, to rows `stride` apart.
/// It pads each with zeros to whole vectors.
void gather_rows(const float* const* from, int64_t offset, int64_t count, int64_t length, float* to,
                 int64_t stride);

/// out[i][out_offset + j] is the sum over r < runs and p < depth of
/// a[r * a_stride + i][a_offset + p * a_step] * b[(r * depth + p) * b_stride + j].
struct PanelProduct {
  int64_t rows;
  /// No more than a panel has. `b` is read in whole vectors.
  int64_t columns;
  int64_t depth;
  int64_t runs = 1;
  const float* const* a;
  int64_t a_stride = 0;
  int64_t a_offset = 0;
  int64_t a_step = 1;
  const float* b;
  int64_t b_stride;
  /// How many elements past `b` the next product's starts. That one is prefetched.
  int64_t b_ahead = 0;
  float* const* out;
  int64_t out_offset = 0;
  /// Added to each row, unless it is null or the product accumulates.
  const float* bias = nullptr;
  bool accumulates = false;
  /// Applies ReLU to the result.
  bool rectifies = false;
  PrefetchQueue* prefetches;

  void run() const;
};

/// The epilogue as a pass of its own: adds `bias` unless that is null, and applies ReLU if asked
/// to.
void finish_pixels(float* pixels, int64_t count, int64_t channels, const float* bias,
                   bool rectifies);

/// `count` pointers, `step` elements apart.
Scratch<float*> row_pointers(float* first, int64_t step, int64_t count);

/// Writes the terms of these units of work, for these panels, to the layout of a packed weight.
using GradientTerms = std::function<void(Interval units, Interval panels, float* sums)>;

/// Shares `units` of a weight's gradient between threads, adds up their parts, and writes the
/// gradients of the call's weight and bias. A part has `fewest_units` if there are so many.
void sum_weight_gradient(const ConvolutionCall& call, const Panels& panels, int64_t units,
                         int64_t fewest_units, const GradientTerms& terms);

}  // namespace spool::detail::cpu
