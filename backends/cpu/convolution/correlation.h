#pragma once

// The forward pass and backward_data in one form: each pixel of a target sums a window of a source.

#include <spool/backends/cpu/convolution/convolution.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/tensor/rounding.h>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace spool::detail::cpu {

struct Interval {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
  bool contains(int64_t i) const { return i >= begin && i < end; }
  /// One of `count` parts that differ in size by one at most.
  Interval part(int64_t index, int64_t count) const {
    return {begin + size() * index / count, begin + size() * (index + 1) / count};
  }
};

/// The i in [0, count) for which start + i * step is in [0, size).
inline Interval steps_inside(int64_t start, int64_t step, int64_t count, int64_t size) {
  const auto steps_to = [&](int64_t distance) {
    return distance <= 0 ? 0 : std::min(step == 1 ? distance : ceil_div(distance, step), count);
  };
  return {steps_to(-start), std::max(steps_to(-start), steps_to(size - start))};
}

/// The positions along one axis of the target that use the same taps. In the forward pass that is
/// all of them, and backward_data has a phase for each remainder of the stride.
struct AxisPhase {
  int64_t count;
  int64_t first_target;
  int64_t target_step;
  /// Tap k of position i reads the source at first_source + i * source_step + k * tap_step.
  int64_t first_source;
  int64_t source_step;
  int64_t tap_step;
  /// May be 0.
  int64_t taps;
  /// How many taps the phases that are packed earlier have.
  int64_t taps_before;

  int64_t target(int64_t i) const { return first_target + i * target_step; }
  int64_t source(int64_t i, int64_t tap) const {
    return first_source + i * source_step + tap * tap_step;
  }
};

struct Phase {
  AxisPhase down;
  AxisPhase across;
  /// Its taps are consecutive in a packed weight, from this one.
  int64_t first_tap;
};

/// For each tap of the weight, in row-major order, its place in a packed weight.
std::vector<int64_t> packed_tap_order(const kernel::Convolution& kernel);

/// A float32 operand with its channels last.
struct Images {
  explicit Images(const View& view)
      : data(view.as<float>()),
        count(view.shape[0]),
        height(view.shape[2]),
        width(view.shape[3]),
        channels(view.shape[1]) {}

  float* at(int64_t image, int64_t row, int64_t column) const {
    return data + ((image * height + row) * width + column) * channels;
  }

  float* data;
  int64_t count;
  int64_t height;
  int64_t width;
  int64_t channels;
};

/// For backward_weight it is that of the forward pass, and both operands are read.
struct Correlation {
  explicit Correlation(const ConvolutionCall& call);

  int64_t pixels_of(const Phase& phase) const {
    return target.count * phase.down.count * phase.across.count;
  }

  Images source;
  Images target;
  int64_t groups;
  /// The first has the most pixels.
  std::vector<Phase> phases;
};

/// Some consecutive pixels in one row of a phase.
struct PixelRun {
  int64_t image;
  int64_t row;
  Interval columns;
};

/// Cuts pixels that are counted through all the rows and images into runs.
template <class Body>
void for_each_run(int64_t height, int64_t width, Interval pixels, const Body& body) {
  if (pixels.size() <= 0) return;
  PixelRun run = {
      pixels.begin / width / height, pixels.begin / width % height, {pixels.begin % width, 0}};
  for (int64_t left = pixels.size(); left > 0;) {
    run.columns.end = std::min(width, run.columns.begin + left);
    left -= run.columns.size();
    body(run);
    run = run.row + 1 < height ? PixelRun{run.image, run.row + 1, {}}
                               : PixelRun{run.image + 1, 0, {}};
  }
}

/// A block of rows of the matrix of windows, as pointers into the source. A window is some runs of
/// consecutive elements: one for each tap or, with few channels, for each row of taps.
class Windows {
 public:
  Windows(const Correlation& correlation, int64_t capacity);

  /// Empties the block, and takes its next pixels from `phase`.
  void start(const Phase& phase);
  void add(const PixelRun& pixels);
  /// Adds pixels that are counted through all the rows and images of the phase.
  void add(Interval pixels);

  int64_t size() const { return size_; }
  int64_t capacity() const { return capacity_; }
  int64_t runs() const { return runs_; }
  /// In one group.
  int64_t run_length() const { return run_length_; }
  /// Where that run of each window starts. Those of the next run follow, `capacity` later.
  const float** run(int64_t index) const { return &sources_[index * capacity_]; }
  float* const* targets() const { return targets_.data(); }

 private:
  const float* padded_copy(const float* row, int64_t first_column);

  const Correlation& correlation_;
  int64_t capacity_;
  bool joins_taps_;
  Scratch<const float*> sources_;
  Scratch<float*> targets_;
  /// A run of zeros, and then the copies of the runs that cross an edge of the image.
  Scratch<float> padding_;
  const Phase* phase_ = nullptr;
  int64_t size_ = 0;
  int64_t runs_ = 0;
  int64_t run_length_ = 0;
  int64_t taps_in_run_ = 0;
  float* next_copy_ = nullptr;
};

}  // namespace spool::detail::cpu
