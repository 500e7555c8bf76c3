#include <spool/backends/cpu/convolution_split.h>
#include <spool/backends/cpu/rounding.h>

#include <algorithm>
#include <limits>

namespace spool::detail::cpu {
namespace {

using Pass = kernel::Convolution::Pass;

/// oneDNN's widest kernels take this many channels at once.
constexpr int64_t channel_step = 64;
/// Fewer multiplications than this are not worth a thread.
constexpr double least_work = 1 << 20;
/// oneDNN sums a weight's gradient pixel after pixel in float32, so its error grows with the block.
constexpr int64_t most_summed_pixels = 1 << 13;

/// Sees y as a sequence of lines, through all its images. A line is a row or, where an image has
/// only one row, a pixel.
class Lines {
 public:
  explicit Lines(const ConvolutionCall& call)
      : pass_(call.kernel.pass),
        image_{1,
               {call.x->shape[2], call.x->shape[3]},
               {call.y->shape[2], call.y->shape[3]},
               {call.kernel.height.padding, call.kernel.width.padding},
               {call.kernel.height.padding, call.kernel.width.padding}},
        axis_(image_.x_size[0] == 1 && image_.y_size[0] == 1 ? 1 : 0),
        slide_(axis_ == 0 ? call.kernel.height : call.kernel.width),
        window_(slide_.dilation * (slide_.size - 1) + 1),
        per_image_(image_.y_size[axis_]),
        images_(call.x->shape[0]) {}

  /// The most parts that they can be cut into.
  int64_t most_parts() const { return has_bands() ? images_ * per_image_ : images_; }

  /// How many lines the longest of `parts` has, as a fraction of all.
  double longest_part(int64_t parts) const {
    const int64_t units = images_ * per_image_ / unit_for(parts);
    return static_cast<double>(ceil_div(units, parts)) / static_cast<double>(units);
  }

  std::vector<Block> blocks_of(int64_t part, int64_t parts) const {
    const int64_t unit = unit_for(parts);
    const int64_t units = images_ * per_image_ / unit;
    const int64_t end = units * (part + 1) / parts * unit;
    std::vector<Block> blocks;
    for (int64_t line = units * part / parts * unit; line < end;) {
      const int64_t image = line / per_image_;
      const int64_t first = line % per_image_;
      int64_t count = std::min(end - line, longest_block());
      if (first == 0 && count >= per_image_) {
        count -= count % per_image_;
        blocks.push_back(whole_images(image, count / per_image_));
      } else {
        count = std::min(count, per_image_ - first);
        const Block band = band_of(image, first, first + count);
        if (band.geometry.x_size[axis_] > 0) blocks.push_back(band);
      }
      line += count;
    }
    return blocks;
  }

 private:
  /// With more padding, a band could lie wholly outside the image.
  bool has_bands() const { return slide_.padding < window_; }

  /// Parts are whole images where that is nearly even, since each new geometry needs a primitive.
  int64_t unit_for(int64_t parts) const {
    return has_bands() && images_ < 16 * parts ? 1 : per_image_;
  }

  int64_t longest_block() const {
    if (pass_ != Pass::backward_weight) return images_ * per_image_;
    const int64_t lines = most_summed_pixels / pixels_per_line(image_.y_size);
    return std::max(lines, has_bands() ? 1 : per_image_);
  }

  int64_t pixels_per_line(const Extent& size) const { return size[1 - axis_]; }

  Block whole_images(int64_t first, int64_t count) const {
    Block block = {image_, first * image_.x_size[0] * image_.x_size[1],
                   first * image_.y_size[0] * image_.y_size[1]};
    block.geometry.images = count;
    return block;
  }

  /// The line of x at which the window of a line of y starts. It is negative in the padding.
  int64_t window_start(int64_t line) const { return line * slide_.stride - slide_.padding; }

  /// The band for y's lines from `begin` to `end`, with the lines of x that their windows cover. In
  /// backward_data x is written, so its lines must not overlap: a band has those from its first
  /// window's start to the next band's, and also the earlier windows that reach them.
  Block band_of(int64_t image, int64_t begin, int64_t end) const {
    const int64_t x_lines = image_.x_size[axis_];
    const int64_t covered_end = window_start(end - 1) + window_;
    const int64_t x_begin = std::max<int64_t>(window_start(begin), 0);
    int64_t x_end = std::min(covered_end, x_lines);
    if (pass_ == Pass::backward_data) {
      x_end = end == per_image_ ? x_lines : std::min(window_start(end), x_lines);
      begin = std::max<int64_t>(begin - (window_ - 1) / slide_.stride, 0);
    }
    Block band = whole_images(image, 1);
    band.geometry.x_size[axis_] = x_end - x_begin;
    band.geometry.y_size[axis_] = end - begin;
    band.geometry.padding_before[axis_] = x_begin - window_start(begin);
    band.geometry.padding_after[axis_] = std::max<int64_t>(covered_end - x_end, 0);
    band.x_pixel += x_begin * pixels_per_line(image_.x_size);
    band.y_pixel += begin * pixels_per_line(image_.y_size);
    return band;
  }

  Pass pass_;
  Block::Geometry image_;
  size_t axis_;
  kernel::Slide slide_;
  int64_t window_;
  int64_t per_image_;
  int64_t images_;
};

double multiplications(const ConvolutionCall& call) {
  const int64_t pixels = call.y->numel / call.y->shape[1];
  return static_cast<double>(pixels) * static_cast<double>(call.weight->numel);
}

const View& sliced_operand(const ConvolutionCall& call) {
  return call.kernel.pass == Pass::backward_data ? *call.x : *call.y;
}

/// Roughly the cycles of a share that has these fractions of the pixels and of the channels. Each
/// share reorders its own weights, and a slice of the channels goes through a dense copy.
double cost_of_share(const ConvolutionCall& call, double pixels, double channels) {
  const auto sliced = static_cast<double>(sliced_operand(call).numel);
  const auto other = static_cast<double>(call.x->numel + call.y->numel) - sliced;
  const bool adds_parts = call.kernel.pass == Pass::backward_weight && pixels < 1;
  return multiplications(call) / 32 * pixels * channels +
         static_cast<double>(call.weight->numel) * channels * (adds_parts ? 3 : 2) +
         other * pixels / 2 + (channels < 1 ? sliced * pixels * channels : 0);
}

}  // namespace

std::vector<Share> split_convolution(const ConvolutionCall& call, int64_t threads) {
  const Lines lines(call);
  threads = static_cast<int64_t>(
      std::clamp(multiplications(call) / least_work, 1.0, static_cast<double>(threads)));
  const int64_t channels = sliced_operand(call).shape[1];
  const int64_t steps = call.kernel.groups == 1 ? ceil_div(channels, channel_step) : 1;

  int64_t parts = 1;
  int64_t slice = channels;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t slices = 1; slices <= std::min(threads, steps); ++slices) {
    const int64_t width = slices == 1 ? channels : ceil_div(steps, slices) * channel_step;
    const int64_t count = std::min(threads / slices, lines.most_parts());
    const double cost = cost_of_share(call, lines.longest_part(count),
                                      static_cast<double>(width) / static_cast<double>(channels));
    if (cost < least) {
      least = cost;
      parts = count;
      slice = width;
    }
  }

  std::vector<Share> shares;
  for (int64_t part = 0; part < parts; ++part) {
    const std::vector<Block> blocks = lines.blocks_of(part, parts);
    for (int64_t first = 0; first < channels; first += slice) {
      shares.push_back({blocks, first, std::min(slice, channels - first), part});
    }
  }
  return shares;
}

}  // namespace spool::detail::cpu
