// Convolution as a product with the matrix of windows, which is never built: in a padded copy of
// the image, a tap lies at its window's offset plus its own. Vectors run across output channels.

#include <spool/backends/cpu/convolution/convolution.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/layout.h>

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/convolution/direct_convolution.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <spool/backends/cpu/gemm/tile_product-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

/// Windows are taken this many at a time, which keeps their outputs in the L1 cache.
constexpr int64_t window_block = 128;
/// The weight's gradient is summed in this many parts at most, whatever the thread count.
constexpr int64_t most_partial_sums = 16;

/// One group of one image at a time. A group's weights are a matrix with a row for each tap, in the
/// order (kh, kw, channel), and a column for each output channel.
template <class T>
class Direct {
 public:
  explicit Direct(const ConvolutionCall& call)
      : call_(call),
        down_(call.kernel.height),
        across_(call.kernel.width),
        groups_(call.kernel.groups),
        images_(call.x->shape[0]),
        height_(call.x->shape[2]),
        width_(call.x->shape[3]),
        channels_(call.weight->shape[1]),
        outputs_(call.weight->shape[0] / groups_),
        wide_outputs_(whole_vectors(outputs_)),
        taps_(down_.size * across_.size * channels_),
        windows_(call.y->shape[2] * call.y->shape[3]),
        padded_row_((width_ + 2 * across_.padding) * channels_),
        padded_size_(checked_numel("convolution", {height_ + 2 * down_.padding, padded_row_})),
        tap_offsets_(taps_),
        window_offsets_(windows_) {
    int64_t* offset = tap_offsets_.data();
    for (int64_t kh = 0; kh < down_.size; ++kh) {
      for (int64_t kw = 0; kw < across_.size; ++kw) {
        const int64_t pixel = kh * down_.dilation * padded_row_ + kw * across_.dilation * channels_;
        for (int64_t c = 0; c < channels_; ++c) *offset++ = pixel + c;
      }
    }
    offset = window_offsets_.data();
    for (int64_t oh = 0; oh < call.y->shape[2]; ++oh) {
      for (int64_t ow = 0; ow < call.y->shape[3]; ++ow) {
        *offset++ = oh * down_.stride * padded_row_ + ow * across_.stride * channels_;
      }
    }
  }

  void run() const {
    using Pass = kernel::Convolution::Pass;
    if (call_.kernel.pass == Pass::forward) {
      forward();
    } else if (call_.kernel.pass == Pass::backward_data) {
      backward_data();
    } else {
      backward_weight();
    }
  }

 private:
  using Product = TileProduct<T, const int64_t*>;
  using D = typename Product::D;

  static int64_t lanes() { return static_cast<int64_t>(hn::Lanes(D())); }
  static int64_t whole_vectors(int64_t count) { return (count + lanes() - 1) / lanes() * lanes(); }

  static Scratch<T> zeros(int64_t count) {
    Scratch<T> scratch(count);
    std::fill_n(scratch.data(), count, T{0});
    return scratch;
  }

  /// Stores the outputs of `count` windows from a padded tile. Where y is packed, most go in whole
  /// vectors, whose excess the following windows overwrite.
  void store_outputs(Rows<T> y, Rows<const T> tile, int64_t count) const {
    const int64_t length = outputs_;
    const int64_t by_vectors = groups_ == 1 ? count - (wide_outputs_ - 1) / length : 0;
    int64_t i = 0;
    for (; i < by_vectors; ++i) {
      for (int64_t j = 0; j < length; j += lanes()) {
        hn::StoreU(hn::LoadU(D(), tile[i] + j), D(), y[i] + j);
      }
    }
    copy_runs(y[i], y.stride, tile[i], tile.stride, count - i, length);
  }

  int64_t grain() const { return grain_for(windows_ * taps_ * wide_outputs_ / 16); }

  /// Calls `body(weight, group, output, tap)` for each element of the weight.
  template <class Body>
  void for_each_weight(const Body& body) const {
    T* weight = call_.weight->as<T>();
    const int64_t area = down_.size * across_.size;
    for (int64_t group = 0; group < groups_; ++group) {
      for (int64_t output = 0; output < outputs_; ++output) {
        for (int64_t c = 0; c < channels_; ++c) {
          for (int64_t k = 0; k < area; ++k) body(*weight++, group, output, k * channels_ + c);
        }
      }
    }
  }

  /// Copies one group of an image into the inside of `padded`, or back out of it.
  void exchange(T* padded, int64_t image, int64_t group, bool inward) const {
    const int64_t pixel = channels_ * groups_;
    for (int64_t row = 0; row < height_; ++row) {
      T* inner = padded + (row + down_.padding) * padded_row_ + across_.padding * channels_;
      T* outer = call_.x->as<T>() + (image * height_ + row) * width_ * pixel + group * channels_;
      const int64_t count = groups_ == 1 ? 1 : width_;
      const int64_t length = groups_ == 1 ? width_ * channels_ : channels_;
      if (inward) {
        copy_runs(inner, channels_, outer, pixel, count, length);
      } else {
        copy_runs(outer, pixel, inner, channels_, count, length);
      }
    }
  }

  Rows<T> outputs_of(int64_t image, int64_t group, int64_t window) const {
    const int64_t pixel = outputs_ * groups_;
    return {call_.y->as<T>() + (image * windows_ + window) * pixel + group * outputs_, pixel};
  }

  void forward() const {
    // Each group's matrix has its bias as a last row.
    const int64_t matrix = (taps_ + 1) * wide_outputs_;
    const Scratch<T> weights = zeros(groups_ * matrix);
    for_each_weight([&](T weight, int64_t group, int64_t output, int64_t tap) {
      weights[group * matrix + tap * wide_outputs_ + output] = weight;
    });
    for (int64_t group = 0; call_.bias != nullptr && group < groups_; ++group) {
      std::copy_n(call_.bias->as<T>() + group * outputs_, outputs_,
                  &weights[group * matrix + taps_ * wide_outputs_]);
    }
    parallel_for(images_ * groups_, grain(), [&](int64_t begin, int64_t end) HWY_ATTR {
      const Scratch<T> padded = zeros(padded_size_);
      const Scratch<T> tile(window_block * wide_outputs_);
      const bool staged = wide_outputs_ != outputs_;
      for (int64_t item = begin; item < end; ++item) {
        const int64_t group = item % groups_;
        const T* own = &weights[group * matrix];
        exchange(padded.data(), item / groups_, group, true);
        for (int64_t window = 0; window < windows_; window += window_block) {
          const int64_t count = std::min(window_block, windows_ - window);
          const Rows<T> y = outputs_of(item / groups_, group, window);
          Product{count,
                  wide_outputs_,
                  taps_,
                  padded.data(),
                  &window_offsets_[window],
                  tap_offsets_.data(),
                  {own, wide_outputs_},
                  staged ? Rows<T>{tile.data(), wide_outputs_} : y,
                  {own + taps_ * wide_outputs_, 0}}
              .run();
          if (staged) {
            store_outputs(y, {tile.data(), wide_outputs_}, count);
          }
        }
      }
    });
  }

  /// Multiplies out the gradient of each window's taps, and adds those into a padded image.
  void backward_data() const {
    // Taps that are neighbours in the image make a run, which is padded to whole vectors.
    const int64_t run = across_.dilation == 1 ? across_.size * channels_ : channels_;
    const int64_t wide_run = whole_vectors(run);
    const int64_t wide_taps = taps_ / run * wide_run;
    const Scratch<T> weights = zeros(groups_ * outputs_ * wide_taps);
    for_each_weight([&](T weight, int64_t group, int64_t output, int64_t tap) {
      weights[(group * outputs_ + output) * wide_taps + tap / run * wide_run + tap % run] = weight;
    });
    constexpr int64_t block = 16;
    const Scratch<int64_t> rows(block);
    const Scratch<int64_t> columns(outputs_);
    for (int64_t i = 0; i < block; ++i) rows[i] = i * outputs_ * groups_;
    for (int64_t i = 0; i < outputs_; ++i) columns[i] = i;

    parallel_for(images_ * groups_, grain(), [&](int64_t begin, int64_t end) HWY_ATTR {
      const Scratch<T> padded(padded_size_ + lanes());
      const Scratch<T> tile(block * wide_taps);
      for (int64_t item = begin; item < end; ++item) {
        const int64_t group = item % groups_;
        std::fill_n(padded.data(), padded_size_ + lanes(), T{0});
        for (int64_t window = 0; window < windows_; window += block) {
          const int64_t count = std::min(block, windows_ - window);
          Product{count,
                  wide_taps,
                  outputs_,
                  outputs_of(item / groups_, group, window).data,
                  rows.data(),
                  columns.data(),
                  {&weights[group * outputs_ * wide_taps], wide_taps},
                  {tile.data(), wide_taps}}
              .run();
          add_runs(padded.data(), tile.data(), &window_offsets_[window], count, run);
        }
        exchange(padded.data(), item / groups_, group, false);
      }
    });
  }

  void add_runs(T* padded, const T* tile, const int64_t* windows, int64_t count,
                int64_t run) const {
    const D d;
    const int64_t taps = taps_;
    const int64_t* tap_offsets = tap_offsets_.data();
    // The lanes past a run are products with zeros, which are not zero for an infinite gradient.
    const int64_t last = whole_vectors(run) - lanes();
    const auto inside = hn::FirstN(d, static_cast<size_t>(run - last));
    for (int64_t window = 0; window < count; ++window) {
      for (int64_t tap = 0; tap < taps; tap += run, tile += last + lanes()) {
        T* to = padded + windows[window] + tap_offsets[tap];
        for (int64_t j = 0; j < last; j += lanes()) {
          hn::StoreU(hn::Add(hn::LoadU(d, to + j), hn::LoadU(d, tile + j)), d, to + j);
        }
        const auto rest = hn::IfThenElseZero(inside, hn::LoadU(d, tile + last));
        hn::StoreU(hn::Add(hn::LoadU(d, to + last), rest), d, to + last);
      }
    }
  }

  void backward_weight() const {
    const int64_t matrix = (taps_ + 1) * wide_outputs_;
    const int64_t parts = std::clamp<int64_t>(images_ / grain(), 1, most_partial_sums);
    const Scratch<T> sums(parts * groups_ * matrix);
    const int64_t part_grain = std::max<int64_t>(1, grain() * parts / images_);
    parallel_for(parts * groups_, part_grain, [&](int64_t begin, int64_t end) HWY_ATTR {
      const Scratch<T> padded = zeros(padded_size_);
      const Scratch<T> tile = zeros(window_block * wide_outputs_);
      for (int64_t item = begin; item < end; ++item) {
        const int64_t part = item / groups_;
        T* sum = &sums[item * matrix];
        std::fill_n(sum, matrix, T{0});
        for (int64_t image = part * images_ / parts; image < (part + 1) * images_ / parts;
             ++image) {
          add_weight_gradient(sum, image, item % groups_, padded.data(), tile.data());
        }
      }
    });
    T* total = sums.data();
    const int64_t size = groups_ * matrix;
    for (int64_t part = 1; part < parts; ++part) {
#pragma omp simd
      for (int64_t i = 0; i < size; ++i) total[i] += total[part * size + i];
    }
    for_each_weight([&](T& weight, int64_t group, int64_t output, int64_t tap) {
      weight = total[group * matrix + tap * wide_outputs_ + output];
    });
    for (int64_t group = 0; call_.bias != nullptr && group < groups_; ++group) {
      std::copy_n(total + group * matrix + taps_ * wide_outputs_, outputs_,
                  call_.bias->as<T>() + group * outputs_);
    }
  }

  void add_weight_gradient(T* sum, int64_t image, int64_t group, T* padded, T* tile) const {
    const D d;
    exchange(padded, image, group, true);
    for (int64_t window = 0; window < windows_; window += window_block) {
      const int64_t count = std::min(window_block, windows_ - window);
      const Rows<T> y = outputs_of(image, group, window);
      Rows<const T> grads = {y.data, y.stride};
      // Lanes past the outputs are dropped, so they may hold the next pixel's values.
      if (grads[count - 1] - call_.y->as<T>() + wide_outputs_ > call_.y->numel) {
        copy_runs(tile, wide_outputs_, grads.data, grads.stride, count, outputs_);
        grads = {tile, wide_outputs_};
      }
      Product{taps_,  wide_outputs_,        count,
              padded, tap_offsets_.data(),  &window_offsets_[window],
              grads,  {sum, wide_outputs_}, {sum, wide_outputs_}}
          .run();
      for (int64_t j = 0; call_.bias != nullptr && j < wide_outputs_; j += lanes()) {
        auto column = hn::Zero(d);
        for (int64_t i = 0; i < count; ++i) column = hn::Add(column, hn::LoadU(d, grads[i] + j));
        T* bias = sum + taps_ * wide_outputs_ + j;
        hn::StoreU(hn::Add(hn::LoadU(d, bias), column), d, bias);
      }
    }
  }

  const ConvolutionCall& call_;
  kernel::Slide down_;
  kernel::Slide across_;
  int64_t groups_;
  int64_t images_;
  int64_t height_;
  int64_t width_;
  // These count within one group.
  int64_t channels_;
  int64_t outputs_;
  int64_t wide_outputs_;
  int64_t taps_;
  int64_t windows_;
  int64_t padded_row_;
  int64_t padded_size_;
  Scratch<int64_t> tap_offsets_;
  Scratch<int64_t> window_offsets_;
};

}  // namespace

void convolve(const char* op, const ConvolutionCall& call) {
  dispatch<FloatAndDouble>(op, call.x->dtype, [&]<class T>() HWY_ATTR { Direct<T>(call).run(); });
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(convolve);

void convolve_directly(const char* op, const ConvolutionCall& call) {
  HWY_DYNAMIC_DISPATCH(convolve)(op, call);
}

}  // namespace spool::detail::cpu
#endif
