#include <spool/backends/cpu/convolution/half_blocks.h>
#include <spool/backends/cpu/elementwise/convert.h>
#include <spool/backends/cpu/gemm/gemm.h>
#include <spool/backends/cpu/threads/parallel.h>

namespace spool::detail::cpu {
namespace {

using Pass = kernel::Convolution::Pass;

/// Of x and y together. A block stays in the cache, and is still worth many threads.
constexpr int64_t block_elements = 1 << 20;

void convert_all(DType to, std::byte* target, DType from, const std::byte* source, int64_t count) {
  const Converter convert_some = converter(to, from);
  parallel_for(count, 4 * parallel_grain, [&](int64_t begin, int64_t end) {
    convert_some(target + begin * element_size(to), source + begin * element_size(from),
                 end - begin);
  });
}

View wide_images(Shape shape, int64_t images, int64_t axis, int64_t lines) {
  shape[0] = images;
  shape[axis] = lines;
  View view;
  view.shape = shape;
  view.strides = {shape[1] * shape[2] * shape[3], 1, shape[1] * shape[3], shape[1]};
  view.numel = images * view.strides[0];
  return view;
}

void add(const View* total, const View* term) {
  if (total == nullptr) return;
  float* to = total->as<float>();
  const float* from = term->as<float>();
  parallel_for(total->numel, 4 * parallel_grain, [=](int64_t begin, int64_t end) {
#pragma omp simd
    for (int64_t i = begin; i < end; ++i) to[i] += from[i];
  });
}

Interval inside(Interval lines, int64_t count) {
  const int64_t begin = std::clamp<int64_t>(lines.begin, 0, count);
  return {begin, std::clamp(lines.end, begin, count)};
}

}  // namespace

WideCopy::WideCopy(const View* narrow)
    : narrow_(narrow), memory_(narrow != nullptr ? narrow->numel : 0) {
  if (narrow == nullptr) return;
  wide_ = *narrow;
  wide_.data = reinterpret_cast<std::byte*>(memory_.data());
  wide_.dtype = float32;
}

void WideCopy::load() const {
  if (narrow_ != nullptr)
    convert_all(float32, wide_.data, narrow_->dtype, narrow_->data, wide_.numel);
}

void WideCopy::store() const {
  if (narrow_ != nullptr)
    convert_all(narrow_->dtype, narrow_->data, float32, wide_.data, wide_.numel);
}

HalfBlocks::HalfBlocks(const ConvolutionCall& call)
    : call_(call),
      axis_(call.x->shape[2] == 1 && call.y->shape[2] == 1 ? 3 : 2),
      slide_(axis_ == 2 ? call.kernel.height : call.kernel.width),
      extent_((slide_.size - 1) * slide_.dilation + 1),
      overlap_((extent_ - 1) / slide_.stride),
      lines_each_(call.y->shape[axis_]) {
  // Each block may transform the weight, or write its gradient.
  const int64_t budget = std::max(block_elements, 8 * call.weight->numel);
  const int64_t images = call.x->shape[0];
  const int64_t image_size = (call.x->numel + call.y->numel) / images;
  if (image_size <= budget) {
    images_each_ = even_piece(images, budget / image_size, 1);
  } else if (const int64_t lines = lines_each_; slide_.padding <= call.x->shape[axis_]) {
    // Whole tiles of Winograd's, and far more lines than two bands share.
    const int64_t longest = std::max(budget / ceil_div(image_size, lines), 8 * (overlap_ + 1));
    lines_each_ = even_piece(lines, longest, 4);
    bands_ = ceil_div(lines, lines_each_);
  }
}

HalfBlocks::Block HalfBlocks::block_at(int64_t number) const {
  const int64_t image = number / bands_ * images_each_;
  const Interval images = {image, std::min(image + images_each_, call_.x->shape[0])};
  const int64_t x_count = call_.x->shape[axis_];
  const int64_t y_count = call_.y->shape[axis_];
  if (bands_ == 1) return {images, {0, x_count}, {0, y_count}, {0, x_count}, slide_.padding};

  const int64_t begin = number % bands_ * lines_each_;
  const int64_t end = std::min(begin + lines_each_, y_count);
  const int64_t first =
      call_.kernel.pass == Pass::backward_data ? std::max<int64_t>(begin - overlap_, 0) : begin;
  const auto start_of = [&](int64_t window) { return window * slide_.stride - slide_.padding; };
  const bool is_last = end == y_count;
  return {images,
          {start_of(first), is_last ? x_count + slide_.padding
                                    : start_of(end - 1) + std::max(extent_, slide_.stride)},
          {first, end},
          inside({start_of(begin), is_last ? x_count : start_of(end)}, x_count)};
}

HalfBlocks::Block HalfBlocks::without_padding(Block block) const {
  const Interval lines = inside(block.x_lines, call_.x->shape[axis_]);
  block.padding += std::max<int64_t>(lines.begin - block.x_lines.begin, 0);
  block.x_lines = lines;
  return block;
}

HalfBlocks::Part HalfBlocks::part_of(const Block& block) const {
  kernel::Convolution kernel = call_.kernel;
  (axis_ == 2 ? kernel.height : kernel.width).padding = block.padding;
  return {kernel, wide_images(call_.x->shape, block.images.size(), axis_, block.x_lines.size()),
          wide_images(call_.y->shape, block.images.size(), axis_, block.y_lines.size())};
}

void HalfBlocks::exchange(const View& narrow, const View& wide, const Block& block, int64_t first,
                          Interval lines, bool widens) const {
  const int64_t line = wide.strides[axis_];
  const int64_t count = block.images.size() * lines.size() * line;
  const int64_t before = count > 0 ? (lines.begin - first) * line : 0;
  std::byte* halves = narrow.data + (block.images.begin * narrow.shape[axis_] + lines.begin) *
                                        line * element_size(narrow.dtype);
  std::byte* floats = wide.data + before * element_size(float32);
  if (!widens) return convert_all(narrow.dtype, halves, float32, floats, count);
  std::fill_n(wide.as<float>(), before, 0.0F);
  convert_all(float32, floats, narrow.dtype, halves, count);
  std::fill(wide.as<float>() + before + count, wide.as<float>() + wide.numel, 0.0F);
}

void HalfBlocks::run(Algorithm algorithm,
                     const std::function<void(const ConvolutionCall&)>& convolve) const {
  const Pass pass = call_.kernel.pass;
  const int64_t blocks = ceil_div(call_.x->shape[0], images_each_) * bands_;
  const bool sums = pass == Pass::backward_weight;
  // Beside its packed form, only the shape of the weight is read.
  const WideCopy weight(call_.packed == nullptr ? call_.weight : nullptr);
  const WideCopy bias(call_.bias);
  const WideCopy weight_term(sums && blocks > 1 ? call_.weight : nullptr);
  const WideCopy bias_term(sums && blocks > 1 ? call_.bias : nullptr);
  if (!sums) {
    weight.load();
    bias.load();
  }
  // oneDNN cannot take a band that lies wholly in the padding.
  const bool skips_padding =
      pass == Pass::forward && (algorithm == Algorithm::narrow_groups ||
                                (algorithm == Algorithm::onednn && slide_.padding < extent_));
  for (int64_t number = 0; number < blocks; ++number) {
    const Block block = skips_padding ? without_padding(block_at(number)) : block_at(number);
    Part part = part_of(block);
    const Scratch<std::byte> x(part.x.numel * element_size(float32));
    const Scratch<std::byte> y(part.y.numel * element_size(float32));
    part.x.data = x.data();
    part.y.data = y.data();
    const auto exchange_x = [&](Interval lines, bool widens) {
      exchange(*call_.x, part.x, block, block.x_lines.begin, lines, widens);
    };
    const auto exchange_y = [&](bool widens) {
      exchange(*call_.y, part.y, block, block.y_lines.begin, block.y_lines, widens);
    };
    if (pass != Pass::backward_data) exchange_x(inside(block.x_lines, call_.x->shape[axis_]), true);
    if (pass != Pass::forward) exchange_y(true);

    const bool is_term = sums && number > 0;
    const View* filters = (is_term ? weight_term : weight).view();
    convolve({{&part.x, filters != nullptr ? filters : call_.weight, &part.y,
               (is_term ? bias_term : bias).view()},
              part.kernel,
              call_.packed});

    if (pass == Pass::forward) exchange_y(false);
    if (pass == Pass::backward_data) exchange_x(block.complete, false);
    if (is_term) {
      add(weight.view(), weight_term.view());
      add(bias.view(), bias_term.view());
    }
  }
  if (sums) {
    weight.store();
    bias.store();
  }
}

}  // namespace spool::detail::cpu
