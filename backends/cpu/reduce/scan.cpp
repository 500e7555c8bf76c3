// Running sums and products, kept in double or int64.

#include <spool/backends/cpu/elementwise/convert.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/reduce.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/reduce/scan.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/simd/widened-inl.h>

#ifndef SPOOL_SCAN_LOOPS
#define SPOOL_SCAN_LOOPS
namespace spool::detail::cpu {

/// Continues the scans of `width` neighbouring columns from their `running` values, through
/// `length` rows that lie `step` elements apart. The step may be negative, and `out` may be `in`.
using ScanLoop = void (*)(void* out, const void* in, int64_t length, int64_t step, int64_t width,
                          void* running);

}  // namespace spool::detail::cpu
#endif

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

template <bool product, class V>
HWY_INLINE V combine(V a, V b) {
  return product ? a * b : a + b;
}
template <bool product>
HWY_INLINE Wide combine_lanes(Wide a, Wide b) {
  return product ? hn::Mul(a, b) : hn::Add(a, b);
}

// Combines each lane with the one that is `distance` below it, if there is one.
template <bool product, int distance>
HWY_INLINE Wide with_lower_lanes(Wide x) {
  if (distance >= wide_lanes()) return x;
  const hn::RebindToSigned<WideTag> integers;
  const auto sources = hn::Max(hn::Iota(integers, -distance), hn::Zero(integers));
  const Wide lower = hn::TableLookupLanes(x, hn::IndicesFromVec(wide, sources));
  return hn::IfThenElse(hn::FirstN(wide, distance), x, combine_lanes<product>(x, lower));
}

/// Scans the whole vectors of a row whose `step` is 1 or -1, and returns how many elements that is.
/// Only floats can afford this order: double absorbs its different rounding.
template <bool product>
int64_t scan_vectors(float* out, const float* in, int64_t length, int64_t step, double& running) {
  const int64_t lanes = wide_lanes();
  const auto last_lane =
      hn::IndicesFromVec(wide, hn::Set(hn::RebindToSigned<WideTag>(), lanes - 1));
  Wide before = hn::Set(wide, running);
  int64_t done = 0;
  for (; lanes <= 8 && done + lanes <= length; done += lanes) {
    const int64_t at = step > 0 ? done : 1 - done - lanes;
    prefetch(in + at, 4096 * step);
    prefetch(out + at, 4096 * step);
    Wide x = load_wide(in + at);
    if (step < 0) x = hn::Reverse(wide, x);
    x = with_lower_lanes<product, 4>(with_lower_lanes<product, 2>(with_lower_lanes<product, 1>(x)));
    Wide results = combine_lanes<product>(before, x);
    if (step < 0) results = hn::Reverse(wide, results);
    store_wide(results, out + at);
    before = combine_lanes<product>(before, hn::TableLookupLanes(x, last_lane));
  }
  running = hn::GetLane(before);
  return done;
}

template <bool product, class T, class Running>
void scan_row(T* out, const T* in, int64_t length, int64_t step, Running& state) {
  int64_t done = 0;
  if constexpr (std::is_same_v<T, float>)
    done = scan_vectors<product>(out, in, length, step, state);
  Running running = state;
  for (; done + 8 <= length; done += 8) {
    prefetch(in + done * step, 4096 * step);
    prefetch(out + done * step, 4096 * step);
#pragma GCC unroll 8
    for (int64_t i = 0; i < 8; ++i) {
      running = combine<product, Running>(running, in[(done + i) * step]);
      out[(done + i) * step] = static_cast<T>(running);
    }
  }
  for (; done < length; ++done) {
    running = combine<product, Running>(running, in[done * step]);
    out[done * step] = static_cast<T>(running);
  }
  state = running;
}

/// Two columns, such as the parts of complex numbers, whose running values stay in registers.
template <bool product, class T, class Running>
void scan_pairs(T* out, const T* in, int64_t length, int64_t step, Running* state) {
  Running first = state[0];
  Running second = state[1];
  for (int64_t row = 0; row != length * step; row += step) {
    first = combine<product, Running>(first, in[row]);
    second = combine<product, Running>(second, in[row + 1]);
    out[row] = static_cast<T>(first);
    out[row + 1] = static_cast<T>(second);
  }
  state[0] = first;
  state[1] = second;
}

template <bool product, class T>
void scan_loop(void* to, const void* from, int64_t length, int64_t step, int64_t width,
               void* state) {
  using Running = std::conditional_t<std::is_integral_v<T>, T, double>;
  T* out = static_cast<T*>(to);
  const T* in = static_cast<const T*>(from);
  auto* running = static_cast<Running*>(state);
  if (std::abs(step) == 1) return scan_row<product>(out, in, length, step, *running);
  if (width == 2) return scan_pairs<product>(out, in, length, step, running);

  // The hardware does not prefetch from one short run to the next.
  const int64_t ahead = std::max<int64_t>(2, 512 / width) * step * int64_t{sizeof(T)};
  for (int64_t row = 0; row != length * step; row += step) {
    int64_t i = 0;
    for (; i + wide_lanes() <= width; i += wide_lanes()) {
      prefetch(in + row + i, ahead);
      prefetch(out + row + i, ahead);
      if constexpr (std::is_integral_v<T>) {
        const hn::ScalableTag<T> d;
        const auto a = hn::LoadU(d, running + i), b = hn::LoadU(d, in + row + i);
        const auto result = product ? hn::Mul(a, b) : hn::Add(a, b);
        hn::StoreU(result, d, running + i);
        hn::StoreU(result, d, out + row + i);
      } else {
        const Wide result = combine_lanes<product>(load_wide(running + i), load_wide(in + row + i));
        store_wide(result, running + i);
        store_wide(result, out + row + i);
      }
    }
    for (; i < width; ++i) {
      running[i] = combine<product, Running>(running[i], in[row + i]);
      out[row + i] = static_cast<T>(running[i]);
    }
  }
}

}  // namespace

/// For int64, float64, or else float32.
ScanLoop find_scan_loop(DType dtype, bool product) {
  if (dtype == int64) return product ? scan_loop<true, uint64_t> : scan_loop<false, uint64_t>;
  if (dtype == float64) return product ? scan_loop<true, double> : scan_loop<false, double>;
  return product ? scan_loop<true, float> : scan_loop<false, float>;
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {
namespace {

HWY_EXPORT(find_scan_loop);

/// The most columns whose running values are kept at once.
constexpr int64_t max_width = 1024;

/// A contiguous tensor as columns of `length` elements that lie `stride` apart.
struct Columns {
  Columns(const View& view, int64_t axis) : length(view.shape[axis]), count(view.numel / length) {
    for (++axis; axis < view.ndim(); ++axis) stride *= view.shape[axis];
  }

  /// Threads that took only a few columns each would write to the same cache lines.
  int64_t grain() const { return std::max(grain_for(length), std::min<int64_t>(stride, 64)); }

  /// Calls `body(offset, width)` for each group of neighbours among the columns of [begin, end).
  template <class Body>
  void for_each_group(int64_t begin, int64_t end, int64_t widest, const Body& body) const {
    int64_t matrix = begin / stride;
    int64_t column = begin % stride;
    for (int64_t left = end - begin; left > 0;) {
      const int64_t width = std::min({widest, stride - column, left});
      body(matrix * length * stride + column, width);
      left -= width;
      column += width;
      if (column == stride) column = 0, ++matrix;
    }
  }

  int64_t length;
  int64_t count;
  int64_t stride = 1;
};

/// A ScanLoop for halves, which pass through a tile of floats.
void scan_halves(ScanLoop loop, DType dtype, std::byte* out, const std::byte* in, int64_t length,
                 int64_t step, int64_t width, void* running) {
  alignas(64) float tile[max_width];
  const Converter widen = converter(float32, dtype), narrow = converter(dtype, float32);
  const int64_t most_rows = std::abs(step) == width ? max_width / width : 1;
  for (int64_t done = 0; done < length; done += most_rows) {
    const int64_t rows = std::min(most_rows, length - done);
    const int64_t offset = (step > 0 ? done : done + rows - 1) * step * element_size(dtype);
    float* first = step > 0 ? tile : tile + (rows - 1) * width;
    widen(tile, in + offset, rows * width);
    loop(first, first, rows, step, width, running);
    narrow(out + offset, tile, rows * width);
  }
}

/// A factor's gradient is the product of those before it, times s[k] = grad[k] + x[k+1] * s[k+1].
template <class T, int64_t widest>
void cumprod_gradient(const Operands& operands, const Columns& columns, int64_t begin,
                      int64_t end) {
  const int64_t pitch = std::min(widest, columns.stride);
  const Scratch<double> memory(columns.length * pitch);
  double* const earlier = memory.data();
  const int64_t length = columns.length, stride = columns.stride;
  columns.for_each_group(begin, end, widest, [&](int64_t offset, int64_t group) {
    const int64_t width = widest == 1 ? 1 : group;
    const T* x = operands.in(0).as<T>() + offset;
    const T* grad = operands.in(1).as<T>() + offset;
    T* out = operands.out().as<T>() + offset;
    double running[widest];
    std::fill_n(running, width, 1);
    for (int64_t k = 0; k < length; ++k) {
      for (int64_t i = 0; i < width; ++i) {
        earlier[k * pitch + i] = running[i];
        running[i] *= x[k * stride + i];
      }
    }
    std::fill_n(running, width, 0);
    for (int64_t k = length - 1; k >= 0; --k) {
      for (int64_t i = 0; i < width; ++i) {
        const double sum = grad[k * stride + i] + running[i];
        out[k * stride + i] = static_cast<T>(earlier[k * pitch + i] * sum);
        running[i] = x[k * stride + i] * sum;
      }
    }
  });
}

}  // namespace

void run(const kernel::Scan& kernel, const Operands& operands) {
  const View& in = operands.in();
  const View& out = operands.out();
  require_dtype<UnionOf<FloatingTypes, TypeSet<int64_t>>>(operands.op, in.dtype);
  const bool product = kernel.kind == kernel::Scan::Kind::prod;
  const ScanLoop loop = HWY_DYNAMIC_DISPATCH(find_scan_loop)(in.dtype, product);
  const Columns columns(in, kernel.axis);
  const int64_t first = kernel.backwards ? (columns.length - 1) * columns.stride : 0;
  const int64_t step = kernel.backwards ? -columns.stride : columns.stride;
  parallel_for(columns.count, columns.grain(), [&](int64_t begin, int64_t end) {
    columns.for_each_group(begin, end, max_width, [&](int64_t offset, int64_t width) {
      const int64_t bytes = (offset + first) * element_size(in.dtype);
      if (in.dtype == int64) {
        alignas(64) uint64_t running[max_width];
        std::fill_n(running, width, product ? 1 : 0);
        return loop(out.data + bytes, in.data + bytes, columns.length, step, width, running);
      }
      alignas(64) double running[max_width];
      std::fill_n(running, width, product ? 1 : 0);
      if (!is_half(in.dtype)) {
        return loop(out.data + bytes, in.data + bytes, columns.length, step, width, running);
      }
      scan_halves(loop, in.dtype, out.data + bytes, in.data + bytes, columns.length, step, width,
                  running);
    });
  });
}

void run(const kernel::CumprodGradient& kernel, const Operands& operands) {
  const Columns columns(operands.in(), kernel.axis);
  const auto loop = dispatch<FloatAndDouble>(operands.op, operands.in().dtype, [&]<class T>() {
    return columns.stride == 1 ? cumprod_gradient<T, 1> : cumprod_gradient<T, 64>;
  });
  parallel_for(columns.count, columns.grain(),
               [&](int64_t begin, int64_t end) { loop(operands, columns, begin, end); });
}

}  // namespace spool::detail::cpu
#endif
