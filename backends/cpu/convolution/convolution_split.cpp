#include <spool/backends/cpu/convolution/convolution_split.h>
#include <spool/tensor/rounding.h>

#include <algorithm>

namespace spool::detail::cpu {
namespace {

using Pass = kernel::Convolution::Pass;

/// oneDNN's widest kernels take this many channels at once.
constexpr int64_t channel_step = 64;
/// Fewer multiplications than this are not worth a thread.
constexpr double least_work = 1 << 20;
/// oneDNN sums a weight's gradient pixel after pixel in float32, so its error grows with the block.
constexpr int64_t most_summed_pixels = 1 << 13;

/// The same as the padding before, except in a band of HalfBlocks, which may have it on one side.
int64_t padding_after(const kernel::Slide& slide, int64_t x_size, int64_t y_size) {
  const int64_t least =
      (y_size - 1) * slide.stride + slide.dilation * (slide.size - 1) + 1 - slide.padding - x_size;
  return std::clamp(slide.padding, least, least + slide.stride - 1);
}

/// Sees y as a sequence of lines, through all its images. A line is a row or, where an image has
/// only one row, a pixel.
class SplitLines {
 public:
  explicit SplitLines(const ConvolutionCall& call)
      : pass_(call.kernel.pass),
        image_{1,
               {call.x->shape[2], call.x->shape[3]},
               {call.y->shape[2], call.y->shape[3]},
               {call.kernel.height.padding, call.kernel.width.padding},
               {padding_after(call.kernel.height, call.x->shape[2], call.y->shape[2]),
                padding_after(call.kernel.width, call.x->shape[3], call.y->shape[3])}},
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

  std::vector<ImageBlock> blocks_of(int64_t part, int64_t parts) const {
    const int64_t unit = unit_for(parts);
    const int64_t units = images_ * per_image_ / unit;
    const int64_t end = units * (part + 1) / parts * unit;
    std::vector<ImageBlock> blocks;
    for (int64_t line = units * part / parts * unit; line < end;) {
      const int64_t image = line / per_image_;
      const int64_t first = line % per_image_;
      int64_t count = std::min(end - line, longest_block());
      if (first == 0 && count >= per_image_) {
        count -= count % per_image_;
        blocks.push_back(whole_images(image, count / per_image_));
      } else {
        count = std::min(count, per_image_ - first);
        const ImageBlock band = band_of(image, first, first + count);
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

  ImageBlock whole_images(int64_t first, int64_t count) const {
    ImageBlock block = {image_, first * image_.x_size[0] * image_.x_size[1],
                        first * image_.y_size[0] * image_.y_size[1]};
    block.geometry.images = count;
    return block;
  }

  /// The line of x at which the window of a line of y starts. It is negative in the padding.
  int64_t window_start(int64_t line) const { return line * slide_.stride - slide_.padding; }

  /// The band for y's lines from `begin` to `end`, with the lines of x that their windows cover. In
  /// backward_data x is written, so its lines must not overlap: a band has those from its first
  /// window's start to the next band's, and also the earlier windows that reach them.
  ImageBlock band_of(int64_t image, int64_t begin, int64_t end) const {
    const int64_t x_lines = image_.x_size[axis_];
    const int64_t covered_end = window_start(end - 1) + window_;
    const int64_t x_begin = std::max<int64_t>(window_start(begin), 0);
    int64_t x_end = std::min(covered_end, x_lines);
    if (pass_ == Pass::backward_data) {
      x_end = end == per_image_ ? x_lines : std::min(window_start(end), x_lines);
      begin = std::max<int64_t>(begin - (window_ - 1) / slide_.stride, 0);
    }
    ImageBlock band = whole_images(image, 1);
    band.geometry.x_size[axis_] = x_end - x_begin;
    band.geometry.y_size[axis_] = end - begin;
    band.geometry.padding_before[axis_] = x_begin - window_start(begin);
    band.geometry.padding_after[axis_] = std::max<int64_t>(covered_end - x_end, 0);
    band.x_pixel += x_begin * pixels_per_line(image_.x_size);
    band.y_pixel += begin * pixels_per_line(image_.y_size);
    return band;
  }

  Pass pass_;
  ImageBlock::Geometry image_;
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

/// The channels, in the steps that a slice is made of.
class Slices {
 public:
  explicit Slices(const ConvolutionCall& call)
      : call_(call),
        cuts_x_(call.kernel.groups > 1 || call.kernel.pass == Pass::backward_data),
        cuts_y_(call.kernel.groups > 1 || call.kernel.pass != Pass::backward_data),
        units_(cuts_x_ && cuts_y_ ? call.kernel.groups : (cuts_x_ ? call.x : call.y)->shape[1]),
        step_(ceil_div(channel_step, (cuts_y_ ? call.y : call.x)->shape[1] / units_)) {}

  int64_t most_slices() const { return ceil_div(units_, step_); }

  /// Roughly the cycles of a share of `slices`, with this fraction of the pixels. Each share
  /// reorders its own weights, and a slice of an operand goes through a dense copy.
  double cost_of_share(int64_t slices, double pixels) const {
    const double fraction = static_cast<double>(width_of(slices)) / static_cast<double>(units_);
    const auto moving = [&](const View& operand, bool is_cut) {
      return static_cast<double>(operand.numel) * pixels *
             (is_cut && slices > 1 ? 1.5 * fraction : 0.5);
    };
    const bool adds_parts = call_.kernel.pass == Pass::backward_weight && pixels < 1;
    return multiplications(call_) / 32 * pixels * fraction +
           static_cast<double>(call_.weight->numel) * fraction * (adds_parts ? 3 : 2) +
           moving(*call_.x, cuts_x_) + moving(*call_.y, cuts_y_);
  }

  void add_shares(std::vector<Share>& shares, int64_t slices, const std::vector<ImageBlock>& blocks,
                  int64_t part) const {
    const int64_t width = width_of(slices);
    for (int64_t first = 0; first < units_; first += width) {
      const auto channels_of = [&](const View& operand, bool is_cut) -> Channels {
        if (!is_cut) return {0, operand.shape[1]};
        const int64_t each = operand.shape[1] / units_;
        return {first * each, std::min(width, units_ - first) * each};
      };
      shares.push_back(
          {blocks, channels_of(*call_.x, cuts_x_), channels_of(*call_.y, cuts_y_), part});
    }
  }

 private:
  int64_t width_of(int64_t slices) const {
    return std::min(ceil_div(most_slices(), slices) * step_, units_);
  }

  const ConvolutionCall& call_;
  bool cuts_x_;
  bool cuts_y_;
  /// The groups or, if there is only one, the channels.
  int64_t units_;
  int64_t step_;
};

}  // namespace

std::vector<Share> split_convolution(const ConvolutionCall& call, int64_t threads) {
  const SplitLines lines(call);
  const Slices channels(call);
  threads = static_cast<int64_t>(
      std::clamp(multiplications(call) / least_work, 1.0, static_cast<double>(threads)));
  // Each part has a copy of the weight, and together those must not far exceed the operands.
  const int64_t most_parts =
      std::min(lines.most_parts(), 2 + 4 * (call.x->numel + call.y->numel) / call.weight->numel);
  const auto parts_for = [&](int64_t slices) { return std::min(threads / slices, most_parts); };
  const auto cost_for = [&](int64_t slices) {
    return channels.cost_of_share(slices, lines.longest_part(parts_for(slices)));
  };
  int64_t slices = 1;
  for (int64_t count = 2; count <= std::min(threads, channels.most_slices()); ++count) {
    if (cost_for(count) < cost_for(slices)) slices = count;
  }

  std::vector<Share> shares;
  const int64_t parts = parts_for(slices);
  for (int64_t part = 0; part < parts; ++part) {
    channels.add_shares(shares, slices, lines.blocks_of(part, parts), part);
  }
  return shares;
}

}  // namespace spool::detail::cpu
