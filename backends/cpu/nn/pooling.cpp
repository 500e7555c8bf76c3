// Pooling gathers: each element of the result reads a rectangle of the other tensor.
// Vectors run across the channels. One that is too long for a pixel's channels spills into the next
// pixel, which is written later and overwrites those lanes. Images of one channel go to
// pooling_planes.cpp.

#include <spool/backends/cpu/nn/pooling.h>
#include <spool/backends/cpu/staged.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/nn/pooling.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <spool/backends/cpu/simd/square-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

/// What one element of the result reads. Offsets count elements.
struct Rectangle {
  Span rows;
  Span columns;
  int64_t row_step;
  int64_t column_step;
  /// Of the source.
  int64_t width;
  int64_t channels;
  /// The source's first pixel of this image, at this channel.
  int64_t source;
  int64_t target;

  int64_t offset(int64_t row, int64_t column) const {
    return source + (row * width + column) * channels;
  }
};

// Each pass has `lanes`, for floating types on a tag of any width, and `one`, for any type.

template <class T>
struct MaxForward {
  const T* x;
  T* y;
  int32_t* positions;

  static constexpr int most_vectors = 1;
  static constexpr T lowest = std::numeric_limits<T>::has_infinity
                                  ? -std::numeric_limits<T>::infinity()
                                  : std::numeric_limits<T>::lowest();

  static int32_t first_position(const Rectangle& r) {
    const bool empty = r.rows.begin >= r.rows.end || r.columns.begin >= r.columns.end;
    return empty ? -1 : static_cast<int32_t>(r.rows.begin * r.width + r.columns.begin);
  }

  template <class D>
  HWY_INLINE void lanes(D d, const Rectangle& r) const {
    const hn::RebindToSigned<D> di;
    auto best = hn::Set(d, lowest);
    auto where = hn::Set(di, first_position(r));
    for (int64_t row = r.rows.begin; row < r.rows.end; row += r.row_step) {
      for (int64_t column = r.columns.begin; column < r.columns.end; column += r.column_step) {
        const auto value = hn::LoadU(d, x + r.offset(row, column));
        const auto wins = hn::Or(hn::Gt(value, best), hn::Not(hn::Eq(value, value)));
        const auto here = hn::Set(di, static_cast<int32_t>(row * r.width + column));
        best = hn::IfThenElse(wins, value, best);
        where = hn::IfThenElse(hn::RebindMask(di, wins), here, where);
      }
    }
    hn::StoreU(best, d, y + r.target);
    if (positions == nullptr) return;
    if constexpr (std::is_same_v<T, float>) {
      hn::StoreU(where, di, positions + r.target);
    } else {
      const hn::Rebind<int32_t, D> narrow;
      hn::StoreU(hn::DemoteTo(narrow, hn::ConvertTo(d, where)), narrow, positions + r.target);
    }
  }

  void one(const Rectangle& r) const {
    T best = lowest;
    int32_t where = first_position(r);
    for (int64_t row = r.rows.begin; row < r.rows.end; row += r.row_step) {
      for (int64_t column = r.columns.begin; column < r.columns.end; column += r.column_step) {
        const T value = x[r.offset(row, column)];
        if (value > best || std::isnan(value)) {
          best = value;
          where = static_cast<int32_t>(row * r.width + column);
        }
      }
    }
    y[r.target] = best;
    if (positions != nullptr) positions[r.target] = where;
  }
};

/// Forward it divides each sum, and backward each term, by the window's divisor.
template <class T, bool backward>
struct Average {
  const T* source;
  T* target;
  const Span* row_taps;
  const Span* column_taps;
  int64_t divisor;

  static constexpr int most_vectors = 4;

  T divisor_of(const Span& rows, const Span& columns) const {
    return static_cast<T>(divisor != 0 ? divisor : rows.count * columns.count);
  }

  /// Takes `count` vectors at once, which share the work on the window's geometry.
  template <int count = 1, class D>
  HWY_INLINE void lanes(D d, const Rectangle& r) const {
    const auto step = static_cast<int64_t>(hn::Lanes(d));
    hn::Vec<D> sums[count];
    SPOOL_UNROLL for (auto& sum : sums) sum = hn::Zero(d);
    for (int64_t row = r.rows.begin; row < r.rows.end; ++row) {
      // Row sums are short, so they lose less than one long sum would.
      for (int64_t column = r.columns.begin; column < r.columns.end;) {
        hn::Vec<D> parts[count];
        SPOOL_UNROLL for (auto& part : parts) part = hn::Zero(d);
        for (const int64_t stop = std::min(r.columns.end, column + 512); column < stop; ++column) {
          const auto share =
              hn::Set(d, backward ? 1 / divisor_of(row_taps[row], column_taps[column]) : 1);
          SPOOL_UNROLL for (int i = 0; i < count; ++i) {
            const auto term = hn::LoadU(d, source + r.offset(row, column) + i * step);
            parts[i] = hn::Add(parts[i], backward ? hn::Mul(term, share) : term);
          }
        }
        SPOOL_UNROLL for (int i = 0; i < count; ++i) sums[i] = hn::Add(sums[i], parts[i]);
      }
    }
    const auto taps = hn::Set(d, divisor_of(r.rows, r.columns));
    SPOOL_UNROLL for (int i = 0; i < count; ++i) {
      hn::StoreU(backward ? sums[i] : hn::Div(sums[i], taps), d, target + r.target + i * step);
    }
  }

  void one(const Rectangle& r) const { lanes(hn::CappedTag<T, 1>(), r); }
};

template <class T, class Pass>
void gather(const Pass& any_pass, const View& source, const View& target, const Span* rows,
            const Span* columns, int64_t row_step, int64_t column_step) {
  const int64_t height = target.shape[1];
  const int64_t width = target.shape[2];
  const int64_t channels = target.shape[3];
  const int64_t lines = target.shape[0] * height;
  const int64_t grain = grain_for((source.numel + target.numel) / lines);
  parallel_for(lines, grain, [=, &any_pass, &source](int64_t begin, int64_t end) HWY_ATTR {
    const Pass pass = any_pass;
    const hn::ScalableTag<T> d;
    const auto lanes = static_cast<int64_t>(hn::Lanes(d));
    const int64_t source_width = source.shape[2];
    const int64_t source_image = source.numel / source.shape[0];
    for (int64_t line = begin; line < end; ++line) {
      const int64_t row = line % height;
      const int64_t image = line / height * source_image;
      // A vector must not run past the source, nor into another thread's part of the target.
      const bool has_room =
          image + rows[row].end * source_width * channels + lanes <= source.numel &&
          (end - line - 1) * width * channels >= lanes;
      const int64_t by_vectors = !std::is_floating_point_v<T> ? 0
                                 : has_room                   ? channels
                                                              : channels - channels % lanes;
      for (int64_t column = 0; column < width; ++column) {
        const auto at = [&](int64_t channel) {
          return Rectangle{rows[row],       columns[column],
                           row_step,        column_step,
                           source_width,    channels,
                           image + channel, (line * width + column) * channels + channel};
        };
        int64_t channel = 0;
        if constexpr (constexpr int most = Pass::most_vectors; most > 1) {
          for (; channel + most * lanes <= channels; channel += most * lanes) {
            pass.template lanes<most>(d, at(channel));
          }
        }
        if constexpr (std::is_floating_point_v<T>) {
          for (; channel < by_vectors; channel += lanes) pass.lanes(d, at(channel));
        }
        for (; channel < channels; ++channel) pass.one(at(channel));
      }
    }
  });
}

template <class T>
void pool_as(const kernel::Pooling& kernel, const Operands& operands, const PoolingAxis& rows,
             const PoolingAxis& columns) {
  const View& source = operands.in();
  const View& target = operands.out();
  const auto forward = [&](const auto& pass) {
    gather<T>(pass, source, target, rows.taps.data(), columns.taps.data(), rows.step, columns.step);
  };
  const auto backward = [&](const auto& pass) {
    gather<T>(pass, source, target, rows.windows.data(), columns.windows.data(), 1, 1);
  };
  if (kernel.kind == kernel::Pooling::Kind::max) {
    forward(MaxForward<T>{source.as<T>(), target.as<T>(),
                          operands.has_out(1) ? operands.out(1).as<int32_t>() : nullptr});
  } else if constexpr (std::is_floating_point_v<T>) {
    if (kernel.pass == kernel::Pass::backward) {
      backward(Average<T, true>{source.as<T>(), target.as<T>(), rows.taps.data(),
                                columns.taps.data(), kernel.divisor});
    } else {
      forward(Average<T, false>{source.as<T>(), target.as<T>(), nullptr, nullptr, kernel.divisor});
    }
  }
}

}  // namespace

void pool_floats(const kernel::Pooling& kernel, const Operands& operands, const PoolingAxis& rows,
                 const PoolingAxis& columns) {
  dispatch<FloatAndDouble>(operands.op, operands.in().dtype, [&]<class T>() HWY_ATTR {
    pool_as<T>(kernel, operands, rows, columns);
  });
}

// Integers take no vectors, so one target serves them.
#if HWY_TARGET == HWY_STATIC_TARGET
void pool_integers(const kernel::Pooling& kernel, const Operands& operands, const PoolingAxis& rows,
                   const PoolingAxis& columns) {
  pool_as<int64_t>(kernel, operands, rows, columns);
}
#endif

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

namespace {

/// The tables need too few divisions to justify precomputing a reciprocal.
struct PlainDivider {
  int64_t value;

  explicit PlainDivider(int64_t divisor) : value(divisor) {}
  int64_t divisor() const { return value; }
  auto operator()(int64_t dividend) const {
    struct Result {
      int64_t quotient;
    };
    return Result{dividend / value};
  }
};

}  // namespace

PoolingAxis::PoolingAxis(const kernel::Pooling& kernel, const kernel::Slide& slide, int64_t x_size,
                         int64_t y_size)
    : taps(y_size),
      step(slide.dilation),
      windows(kernel.pass == kernel::Pass::backward ? x_size : 0) {
  const math::PoolingWindows<PlainDivider> axis(kernel, slide, x_size, y_size);
  for (int64_t o = 0; o < y_size; ++o) taps[o] = axis.taps(o);
  for (int64_t i = 0; i < std::ssize(windows); ++i) windows[i] = axis.windows_over(i);
}

HWY_EXPORT(pool_floats);

namespace {

/// The one pass that scatters, since each window's gradient goes to a single tap.
template <class T>
void max_backward(const Operands& operands) {
  const int64_t images = operands.out().shape[0];
  const int64_t channels = operands.out().shape[3];
  const int64_t x_size = operands.out().numel / images;
  const int64_t y_size = operands.in().numel / images;
  parallel_for(images, grain_for(x_size + y_size), [=, &operands](int64_t begin, int64_t end) {
    for (int64_t image = begin; image < end; ++image) {
      T* grad_x = operands.out().as<T>() + image * x_size;
      const T* grad_y = operands.in(0).as<T>() + image * y_size;
      const int32_t* positions = operands.in(1).as<int32_t>() + image * y_size;
      std::fill_n(grad_x, x_size, T{0});
      if (channels == 1) {
        for (int64_t i = 0; i < y_size; ++i) {
          if (positions[i] >= 0) grad_x[positions[i]] += grad_y[i];
        }
        continue;
      }
      for (int64_t pixel = 0; pixel < y_size; pixel += channels) {
        for (int64_t c = 0; c < channels; ++c) {
          const int64_t position = positions[pixel + c];
          if (position >= 0) grad_x[position * channels + c] += grad_y[pixel + c];
        }
      }
    }
  });
}

/// Some of the images of `all`, whose elements lie at `data`.
template <class T>
View some_images(const View& all, int64_t count, const T* data) {
  View some = all;
  some.data = reinterpret_cast<std::byte*>(const_cast<T*>(data));
  some.dtype = dtype_of<T>;
  some.numel = all.numel / all.shape[0] * count;
  some.shape[0] = count;
  return some;
}

bool is_global_average(const kernel::Pooling& kernel, const Shape& x, const Shape& y) {
  if (y[1] != 1 || y[2] != 1) return false;
  const auto covers = [](const kernel::Slide& slide, int64_t size) {
    return slide.size == size && slide.padding == 0;
  };
  return kernel.kind == kernel::Pooling::Kind::average && kernel.divisor == 0 &&
         (kernel.is_adaptive || (covers(kernel.height, x[1]) && covers(kernel.width, x[2])));
}

}  // namespace

void pool_widened(const Operands& operands, const std::function<void(const Operands&)>& pool) {
  const View& source = operands.in();
  if (!is_half(source.dtype)) return pool(operands);
  const View& target = operands.out();
  const int64_t source_size = source.numel / source.shape[0];
  const int64_t target_size = target.numel / target.shape[0];
  const int64_t step = grain_for(source_size + target_size);
  parallel_for(source.shape[0], step, [&](int64_t begin, int64_t end) {
    const Staged<float> sources(source, {step * source_size});
    const Staged<float> targets(target, {step * target_size});
    for (int64_t image = begin; image < end; image += step) {
      const int64_t count = std::min(step, end - image);
      const View in =
          some_images(source, count, sources.load(image * source_size, count * source_size));
      const View out = some_images(target, count, targets.target(image * target_size));
      View positions;
      const auto part_of = [&](const View& all) {
        positions = some_images(all, count, all.as<int32_t>() + image * (all.numel / all.shape[0]));
        return &positions;
      };
      const View* outputs[] = {&out, operands.has_out(1) ? part_of(operands.out(1)) : nullptr};
      const View* inputs[] = {&in, operands.has_in(1) ? part_of(operands.in(1)) : nullptr};
      pool(Operands{operands.op, outputs, 2, inputs, 2});
      targets.store(image * target_size, count * target_size);
    }
  });
}

void run(const kernel::Pooling& kernel, const Operands& operands) {
  const DType dtype = operands.in().dtype;
  if (kernel.pass == kernel::Pass::backward && kernel.kind == kernel::Pooling::Kind::max) {
    return dispatch_widened(operands.op, dtype,
                            [&]<class T>() { pool_widened(operands, max_backward<T>); });
  }
  const Shape& x = (kernel.pass == kernel::Pass::backward ? operands.out() : operands.in()).shape;
  const Shape& y = (kernel.pass == kernel::Pass::backward ? operands.in() : operands.out()).shape;
  if (is_global_average(kernel, x, y)) return pool_globally(kernel.pass, operands);
  const PoolingAxis rows(kernel, kernel.height, x[1], y[1]);
  const PoolingAxis columns(kernel, kernel.width, x[2], y[2]);
  if (x[3] == 1 && kernel.kind == kernel::Pooling::Kind::max && dtype != int64 &&
      has_long_windows(rows, columns)) {
    return max_of_long_windows(operands, rows, columns);
  }
  // The lanes of a plane hold their columns as int32.
  if (x[3] == 1 && std::max(x[2], y[2]) <= std::numeric_limits<int32_t>::max()) {
    return pool_planes(kernel, operands, rows, columns);
  }
  if (dtype == int64) return HWY_STATIC_DISPATCH(pool_integers)(kernel, operands, rows, columns);
  pool_widened(operands, [&](const Operands& floats) {
    HWY_DYNAMIC_DISPATCH(pool_floats)(kernel, floats, rows, columns);
  });
}

}  // namespace spool::detail::cpu
#endif
