// The Fourier kernel: see Note [Fourier transforms on the CPU].

#include <spool/backends/cpu/fft/line_plan.h>
#include <spool/backends/cpu/fft/plan_cache.h>
#include <spool/backends/kernels/fourier.h>
#include <spool/backends/math/loop_plan.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/rounding.h>

#include <algorithm>

namespace spool::detail::cpu {
namespace {

using namespace fourier;

/// One launch, as forward complex transforms with steps before and after them.
template <class T>
class Transforms {
 public:
  Transforms(const kernel::Fourier& kernel, const View& in, const View& out)
      : length_(kernel.length),
        out_length_(out.shape[kernel.axis]),
        edge_scale_(static_cast<T>(kernel.edge_scale)),
        batch_(batch_of(kernel.axis, in, out)),
        in_(lines_of(in, kernel.axis, batch_.strides[0][0])),
        out_(lines_of(out, kernel.axis, batch_.strides[0][1])),
        is_paired_((in_.is_real || out_.is_real) && length_ % 2 == 0),
        complex_length_(is_paired_ ? length_ / 2 : length_) {
    const auto scale = static_cast<T>(is_paired_ && in_.is_real ? kernel.scale / 2 : kernel.scale);
    in_ = in_.conjugated(kernel.inverse && !in_.is_real);
    out_ = out_.times(scale, scale).conjugated(kernel.inverse || out_.is_real);
    if (is_paired_) twiddles_ = cached<RealTwiddles<T>>(length_);
  }

  void run() const { fills_blocks() ? run_by_blocks() : run_by_lines(); }

 private:
  /// The other axes. The first is the one whose lines share blocks: the innermost with enough.
  static LoopPlan<2> batch_of(int64_t axis, const View& in, const View& out) {
    Shape shape = out.shape;
    shape[axis] = 1;
    const View* views[] = {&in, &out};
    LoopPlan<2> batch(shape, views);
    for (int other = 1; other < batch.ndim && 2 * batch.sizes[0] <= loops<T>().lanes; ++other) {
      if (batch.sizes[other] > batch.sizes[0]) batch.swap_axes(0, other);
    }
    return batch;
  }

  static Lines<T> lines_of(const View& view, int64_t axis, int64_t line_stride) {
    const int64_t parts = is_complex(view.dtype) ? 2 : 1;
    return {.data = view.as<T>(),
            .step = parts * (view.shape[axis] > 1 ? view.strides[axis] : 1),
            .line_stride = parts * line_stride,
            .is_real = parts == 1};
  }

  bool fills_blocks() const {
    // A shorter line would not fill the blocks of its own matrix.
    if (complex_length_ < 128) return true;
    // A block of longer rows outgrows the second-level cache. For columns that costs less than
    // taking them one at a time, which uses a fraction of each cache line.
    constexpr int64_t longest_row = 1 << 12;
    constexpr int64_t longest_column = 1 << 18;
    const bool has_columns =
        std::abs(out_.line_stride) < std::abs(out_.step) ||
        (in_.line_stride != 0 && std::abs(in_.line_stride) < std::abs(in_.step));
    return 2 * batch_.sizes[0] > loops<T>().lanes &&
           complex_length_ <= (has_columns ? longest_column : longest_row);
  }

  /// The input and the output from line `first` on, at this position on the batch's outer axes.
  std::pair<Lines<T>, Lines<T>> locate(int64_t outer, int64_t first) const {
    int64_t offsets[2];
    batch_.locate(1, outer, offsets);
    std::pair lines(in_.from_line(first), out_.from_line(first));
    lines.first.data += offsets[0] * (in_.is_real ? 1 : 2);
    lines.second.data += offsets[1] * (out_.is_real ? 1 : 2);
    return lines;
  }

  // The edges of one line, which untangling leaves out. `last` is where bin `length_` / 2 goes.

  void finish_edges(const Lines<T>& bins, int64_t last) const {
    const Complex<T> z = bins.get(0);
    if (is_paired_) bins.set(last, (z.re - z.im) * (2 * edge_scale_));
    bins.set(0, is_paired_ ? (z.re + z.im) * (2 * edge_scale_) : z.re * edge_scale_);
  }

  Complex<T> joined_edges(const Lines<T>& bins) const {
    const T first = bins.get(0).re * edge_scale_;
    if (!is_paired_) return first;
    const T last = bins.get(complex_length_).re * edge_scale_;
    return {first + last, last - first};
  }

  void run_by_blocks() const {
    const auto plan = cached<BlockPlan<T>>(complex_length_);
    const int64_t lanes = loops<T>().lanes;
    const int64_t blocks = ceil_div(batch_.sizes[0], lanes);
    plan->for_each_block(blocks * batch_.count_from(1), [&](int64_t index, T* block) {
      const int64_t first = index % blocks * lanes;
      const auto [from, to] = locate(index / blocks, first);
      transform_block(*plan, from, to, std::min(lanes, batch_.sizes[0] - first), block);
    });
  }

  void transform_block(const BlockPlan<T>& plan, const Lines<T>& from, const Lines<T>& to,
                       int64_t count, T* block) const {
    const Loops<T>& simd = loops<T>();
    const auto lane = [&](int64_t i) { return Lines<T>{block + i, 2 * simd.lanes, 1, simd.lanes}; };
    const auto untangle = [&](Order order) {
      simd.untangle(block, order, twiddles_->values.data(), complex_length_);
    };
    if (to.is_real) {
      simd.gather(from, count, length_ / 2 + 1, block);
      for (int64_t i = 0; i < count; ++i) lane(i).set(0, joined_edges(lane(i)));
      is_paired_ ? untangle(nullptr) : simd.mirror(block, nullptr, length_);
      plan.transform(block);
      simd.scatter(block, plan.order(), is_paired_ ? to.as_pairs() : to, count, complex_length_);
      return;
    }
    simd.gather(is_paired_ ? from.as_pairs() : from, count, complex_length_, block);
    plan.transform(block);
    if (from.is_real) {
      for (int64_t i = 0; i < count; ++i) finish_edges(lane(i), complex_length_);
      if (is_paired_) untangle(plan.order());
      if (out_length_ == length_) simd.mirror(block, plan.order(), length_);
    }
    simd.scatter(block, plan.order(), to, count, out_length_);
  }

  void run_by_lines() const {
    const auto plan = cached<LinePlan<T>>(complex_length_);
    const auto transform_range = [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const auto [from, to] = locate(index / batch_.sizes[0], index % batch_.sizes[0]);
        if (from.is_real) {
          line_from_real(*plan, from, to);
        } else if (to.is_real) {
          line_to_real(*plan, from, to);
        } else {
          plan->transform(from, to);
        }
      }
    };
    // With few lines, the threads share each one instead.
    const int64_t count = batch_.count_from(0);
    if (count < 4 * available_threads() && count % available_threads() != 0) {
      return transform_range(0, count);
    }
    parallel_for(count, grain_for(4 * length_), transform_range);
  }

  void untangle_line(const Lines<T>& from, const Lines<T>& to) const {
    parallel_for(complex_length_ / 2, grain_for(4), [&](int64_t begin, int64_t end) {
      loops<T>().untangle_line(from, twiddles_->values.data(), complex_length_, to, begin + 1,
                               end + 1);
    });
  }

  void mirror_line(const Lines<T>& bins) const {
    multiply_line<T>(bins.from_element(1), nullptr, bins.backward_from(length_ - 1).conjugated(),
                     (length_ - 1) / 2);
  }

  void line_from_real(const LinePlan<T>& plan, const Lines<T>& from, const Lines<T>& to) const {
    const Lines<T> bins = to.unscaled();
    if (is_paired_) {
      plan.transform(from.as_pairs(), bins.times(to.real_factor, to.real_factor));
      untangle_line(bins, bins.conjugated(to.imaginary_factor != to.real_factor));
    } else {
      const Scratch<T> whole(2 * length_);
      plan.transform(from, {whole.data()});
      multiply_line<T>({whole.data()}, nullptr, to, length_ / 2 + 1);
    }
    finish_edges(bins, complex_length_);
    if (out_length_ == length_) mirror_line(bins);
  }

  void line_to_real(const LinePlan<T>& plan, const Lines<T>& from, const Lines<T>& to) const {
    const Scratch<T> memory(2 * complex_length_ + 2);
    const Lines<T> bins = {memory.data()};
    if (is_paired_) {
      untangle_line(from, bins);
    } else {
      multiply_line<T>(from, nullptr, bins, length_ / 2 + 1);
      mirror_line(bins);
    }
    bins.set(0, joined_edges(from));
    plan.transform(bins, is_paired_ ? to.as_pairs() : to);
  }

  int64_t length_;
  int64_t out_length_;
  T edge_scale_;
  LoopPlan<2> batch_;
  Lines<T> in_;
  Lines<T> out_;
  /// Whether the real lines are taken as pairs.
  bool is_paired_;
  int64_t complex_length_;
  std::shared_ptr<const RealTwiddles<T>> twiddles_;
};

}  // namespace

void run(const kernel::Fourier& kernel, const Operands& operands) {
  dispatch<FloatAndDouble>(operands.op, real_dtype(operands.out().dtype), [&]<class T>() {
    Transforms<T>(kernel, operands.in(), operands.out()).run();
  });
}

}  // namespace spool::detail::cpu
