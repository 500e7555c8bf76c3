#pragma once

// A convolution of halves runs as several in float32, each on a few images or a band of one, so
// that only a block of x and of y is wide at a time.

#include <spool/backends/cpu/convolution/correlation.h>

#include <functional>

namespace spool::detail::cpu {

/// Room for the float32 form of a contiguous view, which may be null.
class WideCopy {
 public:
  explicit WideCopy(const View* narrow);

  void load() const;
  void store() const;
  const View* view() const { return narrow_ != nullptr ? &wide_ : nullptr; }

 private:
  const View* narrow_;
  Scratch<float> memory_;
  View wide_;
};

/// The cut depends on the shapes alone.
class HalfBlocks {
 public:
  /// One block as a float32 convolution, with no memory yet.
  struct Part {
    kernel::Convolution kernel;
    View x;
    View y;
  };

  explicit HalfBlocks(const ConvolutionCall& call);

  /// The other blocks differ only in their number of images or of lines.
  Part first() const { return part_of(block_at(0)); }

  /// Does the whole pass, by calling `convolve` for each block.
  void run(Algorithm algorithm, const std::function<void(const ConvolutionCall&)>& convolve) const;

 private:
  /// A line is a row of pixels, or one pixel if the images have a single row. Lines of x that lie
  /// outside the image are its padding.
  struct Block {
    Interval images;
    Interval x_lines;
    Interval y_lines;
    /// The lines of x whose gradient this block completes.
    Interval complete;
    /// The lines of padding before `x_lines` that are left to the algorithm.
    int64_t padding = 0;
  };

  Block block_at(int64_t number) const;
  /// Stores no lines of padding, for an algorithm that skips them: as zeros they would make a NaN
  /// of an infinite weight.
  Block without_padding(Block block) const;
  Part part_of(const Block& block) const;
  /// Converts these lines of `narrow` to or from `wide`, which holds the lines from `first`.
  void exchange(const View& narrow, const View& wide, const Block& block, int64_t first,
                Interval lines, bool widens) const;

  const ConvolutionCall& call_;
  /// That of the lines, in a shape.
  int64_t axis_;
  kernel::Slide slide_;
  /// How far a window reaches, and how many earlier windows reach its first line.
  int64_t extent_;
  int64_t overlap_;
  int64_t images_each_ = 1;
  int64_t lines_each_;
  int64_t bands_ = 1;
};

}  // namespace spool::detail::cpu
