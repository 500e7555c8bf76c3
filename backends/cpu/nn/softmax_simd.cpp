#include <spool/backends/cpu/nn/softmax.h>
#include <spool/backends/cpu/simd/prefetch.h>

#include <algorithm>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/nn/softmax_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/simd/math-inl.h>
#include <spool/backends/cpu/simd/square-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T>
using Lines = typename SoftmaxLoops<T>::Lines;

/// The sum of `term(position, part)` over a row, in every lane.
template <class T, class Term>
HWY_INLINE Vec<T> sum_over_row(int64_t length, const Term& term) {
  const Tag<T> d;
  // Each block starts from 0, so that the rounding of a long row stays small.
  constexpr int64_t block = int64_t{128} * lanes<T>;
  double earlier = 0;
  for (int64_t begin = 0;; begin += block) {
    Vec<T> sum = hn::Zero(d);
    for_each_vector<T>(begin, std::min(begin + block, length), [&](int64_t i, auto part) HWY_ATTR {
      sum = hn::Add(sum, part.or_else(term(i, part), hn::Zero(d)));
    });
    sum = hn::SumOfLanes(d, sum);
    if (length <= block) return sum;
    earlier += hn::GetLane(sum);
    if (begin + block >= length) return hn::Set(d, static_cast<T>(earlier));
  }
}

/// In every lane. It may miss a NaN, which still reaches the sum of exponentials.
template <class T>
HWY_INLINE Vec<T> max_of_row(const T* x, int64_t length) {
  const Tag<T> d;
  Vec<T> even = hn::Set(d, -std::numeric_limits<T>::infinity());
  Vec<T> odd = even;
  int64_t i = 0;
  for (; i + 2 * lanes<T> < length; i += 2 * lanes<T>) {
    even = hn::Max(even, hn::LoadU(d, x + i));
    odd = hn::Max(odd, hn::LoadU(d, x + i + lanes<T>));
  }
  for_each_vector<T>(i, length, [&](int64_t j, auto part) HWY_ATTR {
    even = hn::Max(even, part.or_else(part.load(x + j), even));
  });
  return hn::MaxOfLanes(d, hn::Max(even, odd));
}

/// exp(x - max). Idle lanes take exp(0), since an extreme value could send it down a slow path.
template <class T, class Part>
HWY_INLINE Vec<T> shifted_exp(const T* x, Vec<T> max, Part part) {
  return vector_exp(part.or_else(hn::Sub(part.load(x), max), hn::Zero(Tag<T>())));
}

template <class T>
HWY_INLINE T log_sum_of_row(const T* x, int64_t length, Vec<T> max) {
  return std::log(hn::GetLane(sum_over_row<T>(
      length, [&](int64_t i, auto part) HWY_ATTR { return shifted_exp(x + i, max, part); })));
}

/// out = `scale` * softmax(x).
template <class T>
HWY_INLINE void softmax_row(const T* x, T* out, int64_t length, T scale) {
  const Tag<T> d;
  const Vec<T> max = max_of_row(x, length);
  const Vec<T> sum = sum_over_row<T>(length, [&](int64_t i, auto part) HWY_ATTR {
    const Vec<T> exps = shifted_exp(x + i, max, part);
    part.store(exps, out + i);
    return exps;
  });
  const Vec<T> factor = hn::Set(d, scale / hn::GetLane(sum));
  for_each_vector<T>(0, length, [&](int64_t i, auto part) HWY_ATTR {
    part.store(hn::Mul(part.load(out + i), factor), out + i);
  });
}

template <class T>
HWY_INLINE void log_softmax_row(const T* x, T* out, int64_t length) {
  const Vec<T> max = max_of_row(x, length);
  const Vec<T> log_sum = hn::Set(Tag<T>(), log_sum_of_row(x, length, max));
  for_each_vector<T>(0, length, [&](int64_t i, auto part) HWY_ATTR {
    part.store(hn::Sub(hn::Sub(part.load(x + i), max), log_sum), out + i);
  });
}

/// A vector's worth of short rows, transposed so that each has a lane. Within one row, the
/// reductions across lanes would cost several times the exponentials.
template <class T>
class ShortRows {
 public:
  static constexpr int64_t max_length = 32;

  /// Takes as many of the `available` rows as fit.
  HWY_INLINE ShortRows(const T* x, int64_t available, int64_t length)
      : count_(std::min<int64_t>(available, lanes<T>)), length_(length) {
    for (int64_t j = 0; j < length; j += lanes<T>) {
      pack_square(x + start_of(j), length, count_, width(), turned_ + start_of(j) * lanes<T>,
                  lanes<T>);
    }
    max_ = hn::Set(Tag<T>(), -std::numeric_limits<T>::infinity());
    for (int64_t j = 0; j < length; ++j) max_ = hn::Max(max_, at(j));
  }

  HWY_INLINE int64_t count() const { return count_; }
  HWY_INLINE Vec<T> max() const { return max_; }

  HWY_INLINE Vec<T> log_sum() const {
    Vec<T> sum = hn::Zero(Tag<T>());
    for (int64_t j = 0; j < length_; ++j) sum = hn::Add(sum, vector_exp(hn::Sub(at(j), max_)));
    return vector_log(sum);
  }

  HWY_INLINE void write_softmax(Vec<T> scales, T* out) {
    Vec<T> sum = hn::Zero(Tag<T>());
    for (int64_t j = 0; j < length_; ++j) {
      set(j, vector_exp(hn::Sub(at(j), max_)));
      sum = hn::Add(sum, at(j));
    }
    const Vec<T> factor = hn::Div(scales, sum);
    for (int64_t j = 0; j < length_; ++j) set(j, hn::Mul(at(j), factor));
    write(out);
  }

  HWY_INLINE void write_log_softmax(T* out) {
    const Vec<T> normaliser = log_sum();
    for (int64_t j = 0; j < length_; ++j) set(j, hn::Sub(hn::Sub(at(j), max_), normaliser));
    write(out);
  }

 private:
  HWY_INLINE Vec<T> at(int64_t j) const { return hn::Load(Tag<T>(), turned_ + j * lanes<T>); }
  HWY_INLINE void set(int64_t j, Vec<T> values) {
    hn::Store(values, Tag<T>(), turned_ + j * lanes<T>);
  }
  HWY_INLINE int64_t width() const { return std::min<int64_t>(lanes<T>, length_); }
  /// The last square overlaps the one before, since storing part of a vector can be slow.
  HWY_INLINE int64_t start_of(int64_t j) const { return std::min(j, length_ - width()); }
  HWY_NOINLINE void write(T* out) const {
    for (int64_t j = 0; j < length_; j += lanes<T>) {
      unpack_square(turned_ + start_of(j) * lanes<T>, out + start_of(j), length_, count_, width());
    }
  }

  HWY_ALIGN T turned_[max_length * lanes<T>];
  Vec<T> max_;
  int64_t count_;
  int64_t length_;
};

/// What a backward pass sums along a line.
template <class T, class Part>
HWY_INLINE Vec<T> backward_term(bool log, const T* grad, const T* y, Part part) {
  return log ? part.load(grad) : hn::Mul(part.load(grad), part.load(y));
}

template <class T, class Part>
HWY_INLINE Vec<T> probability(bool log, const T* y, Part part) {
  return log ? vector_exp(part.load(y)) : part.load(y);
}

/// The total is 0 if every probability has underflowed, and the sum is then 0 too.
template <class T>
HWY_INLINE Vec<T> over_total(Vec<T> sum, Vec<T> total) {
  return hn::Div(sum, hn::Max(total, hn::Set(Tag<T>(), std::numeric_limits<T>::min())));
}

template <class T, class Part>
HWY_INLINE Vec<T> backward_result(bool log, const T* grad, const T* y, Vec<T> sum, Part part) {
  return log ? hn::NegMulAdd(vector_exp(part.load(y)), sum, part.load(grad))
             : hn::Mul(part.load(y), hn::Sub(part.load(grad), sum));
}

template <class T>
HWY_INLINE void backward_row(const T* grad, const T* y, T* out, int64_t length, bool log,
                             bool y_is_rounded) {
  Vec<T> sum = sum_over_row<T>(length, [&](int64_t i, auto part) HWY_ATTR {
    return backward_term(log, grad + i, y + i, part);
  });
  if (y_is_rounded) {
    sum = over_total<T>(sum, sum_over_row<T>(length, [&](int64_t i, auto part) HWY_ATTR {
                          return probability(log, y + i, part);
                        }));
  }
  for_each_vector<T>(0, length, [&](int64_t i, auto part) HWY_ATTR {
    part.store(backward_result(log, grad + i, y + i, sum, part), out + i);
  });
}

template <class T>
HWY_FLATTEN void rows(const Lines<T>& given) {
  const Lines<T> lines = given;
  const int64_t length = lines.length;
  const int64_t end = lines.count * length;
  if (lines.y != nullptr) {
    for (int64_t i = 0; i < end; i += length) {
      backward_row(lines.x + i, lines.y + i, lines.out + i, length, lines.log, lines.y_is_rounded);
    }
  } else if (length <= ShortRows<T>::max_length) {
    for (int64_t row = 0; row < lines.count; row += lanes<T>) {
      ShortRows<T> some(lines.x + row * length, lines.count - row, length);
      T* out = lines.out + row * length;
      lines.log ? some.write_log_softmax(out) : some.write_softmax(hn::Set(Tag<T>(), 1), out);
    }
  } else if (lines.log) {
    for (int64_t i = 0; i < end; i += length) log_softmax_row(lines.x + i, lines.out + i, length);
  } else {
    for (int64_t i = 0; i < end; i += length) softmax_row(lines.x + i, lines.out + i, length, T{1});
  }
}

/// Calls `body(offset, column, part)` for each vector of the positions [begin, end) of the lines.
/// It reads or writes the `streams` at that offset.
template <class T, class Body, class... Streams>
HWY_INLINE void sweep(const Lines<T>& lines, int64_t begin, int64_t end, const Body& body,
                      const Streams*... streams) {
  // The hardware's prefetcher starts anew at each position, unless they lie end to end.
  const bool has_gaps = lines.stride > lines.count;
  const int64_t ahead = 3 * lines.stride * int64_t{sizeof(T)};
  for (int64_t position = begin; position < end; ++position) {
    for_each_vector<T>(0, lines.count, [&](int64_t column, auto part) HWY_ATTR {
      const int64_t offset = position * lines.stride + column;
      if (has_gaps) (prefetch(streams + offset, ahead), ...);
      body(offset, column, part);
    });
  }
}

template <class T, class Term, class... Streams>
HWY_INLINE void sum_over_columns(const Lines<T>& lines, int64_t width, T* sums, const Term& term,
                                 const Streams*... streams) {
  const Tag<T> d;
  constexpr int64_t block = 128;
  HWY_ALIGN T parts[SoftmaxLoops<T>::max_width];
  double totals[SoftmaxLoops<T>::max_width];
  std::fill_n(totals, width, 0.0);
  for (int64_t begin = 0; begin < lines.length; begin += block) {
    std::fill_n(parts, width, T{0});
    sweep<T>(
        lines, begin, std::min(begin + block, lines.length),
        [&](int64_t i, int64_t column, auto part) HWY_ATTR {
          hn::Store(hn::Add(hn::Load(d, parts + column), term(i, column, part)), d, parts + column);
        },
        streams...);
    for (int64_t column = 0; column < width; ++column) totals[column] += parts[column];
  }
  for (int64_t column = 0; column < width; ++column) sums[column] = static_cast<T>(totals[column]);
}

template <class T>
HWY_FLATTEN void columns(const Lines<T>& given) {
  const Tag<T> d;
  const Lines<T> lines = given;
  const T* x = lines.x;
  const int64_t width = (lines.count + lanes<T> - 1) / lanes<T> * lanes<T>;
  HWY_ALIGN T sums[SoftmaxLoops<T>::max_width];
  if (lines.y != nullptr) {
    sum_over_columns(
        lines, width, sums,
        [&](int64_t i, int64_t, auto part)
            HWY_ATTR { return backward_term(lines.log, x + i, lines.y + i, part); },
        x, lines.y);
    if (lines.y_is_rounded) {
      HWY_ALIGN T totals[SoftmaxLoops<T>::max_width];
      sum_over_columns(
          lines, width, totals,
          [&](int64_t i, int64_t, auto part)
              HWY_ATTR { return probability(lines.log, lines.y + i, part); },
          lines.y);
      for (int64_t i = 0; i < width; i += lanes<T>) {
        hn::Store(over_total<T>(hn::Load(d, sums + i), hn::Load(d, totals + i)), d, sums + i);
      }
    }
    sweep<T>(
        lines, 0, lines.length,
        [&](int64_t i, int64_t column, auto part) HWY_ATTR {
          const Vec<T> sum = hn::Load(d, sums + column);
          part.store(backward_result(lines.log, x + i, lines.y + i, sum, part), lines.out + i);
        },
        x, lines.y, lines.out);
    return;
  }

  HWY_ALIGN T maxima[SoftmaxLoops<T>::max_width];
  std::fill_n(maxima, width, -std::numeric_limits<T>::infinity());
  sweep<T>(
      lines, 0, lines.length,
      [&](int64_t i, int64_t column, auto part) HWY_ATTR {
        hn::Store(hn::Max(hn::Load(d, maxima + column), part.load(x + i)), d, maxima + column);
      },
      x);
  sum_over_columns(
      lines, width, sums,
      [&](int64_t i, int64_t column, auto part) HWY_ATTR {
        const Vec<T> exps = shifted_exp(x + i, hn::Load(d, maxima + column), part);
        if (!lines.log) part.store(exps, lines.out + i);
        return exps;
      },
      x, lines.out);
  for (int64_t column = 0; column < width; column += lanes<T>) {
    const Vec<T> sum = hn::Load(d, sums + column);
    hn::Store(lines.log ? vector_log(sum) : hn::Div(hn::Set(d, 1), sum), d, sums + column);
  }
  sweep<T>(
      lines, 0, lines.length,
      [&](int64_t i, int64_t column, auto part) HWY_ATTR {
        const Vec<T> normaliser = hn::Load(d, sums + column);
        part.store(
            lines.log ? hn::Sub(hn::Sub(part.load(x + i), hn::Load(d, maxima + column)), normaliser)
                      : hn::Mul(part.load(lines.out + i), normaliser),
            lines.out + i);
      },
      lines.log ? x : lines.out, lines.out);
}

template <class T>
using Losses = typename SoftmaxLoops<T>::Losses;

/// The losses of `count` rows from `first`, which are at most a vector's worth.
template <class T>
HWY_INLINE void write_losses(const Losses<T>& losses, int64_t first, int64_t count) {
  const int64_t classes = losses.classes;
  const T* x = losses.logits + first * classes;
  HWY_ALIGN T maxima[lanes<T>];
  HWY_ALIGN T log_sums[lanes<T>];
  if (classes <= ShortRows<T>::max_length) {
    const ShortRows<T> some(x, count, classes);
    hn::Store(some.max(), Tag<T>(), maxima);
    hn::Store(some.log_sum(), Tag<T>(), log_sums);
  } else {
    for (int64_t i = 0; i < count; ++i) {
      const Vec<T> max = max_of_row(x + i * classes, classes);
      maxima[i] = hn::GetLane(max);
      log_sums[i] = log_sum_of_row(x + i * classes, classes, max);
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    const int64_t target = losses.targets[first + i];
    losses.out[first + i] =
        target == losses.ignore_index ? 0 : log_sums[i] - (x[i * classes + target] - maxima[i]);
  }
}

template <class T>
HWY_INLINE void write_gradients(const Losses<T>& losses, int64_t first, int64_t count) {
  const int64_t classes = losses.classes;
  const T* x = losses.logits + first * classes;
  T* out = losses.out + first * classes;
  HWY_ALIGN T grads[lanes<T>] = {};
  for (int64_t i = 0; i < count; ++i) grads[i] = losses.grads[(first + i) * losses.grad_stride];
  if (classes <= ShortRows<T>::max_length) {
    ShortRows<T>(x, count, classes).write_softmax(hn::Load(Tag<T>(), grads), out);
  } else {
    for (int64_t i = 0; i < count; ++i)
      softmax_row(x + i * classes, out + i * classes, classes, grads[i]);
  }
  for (int64_t i = 0; i < count; ++i, out += classes) {
    const int64_t target = losses.targets[first + i];
    if (target == losses.ignore_index) {
      std::fill_n(out, classes, T{0});
    } else {
      out[target] -= grads[i];
    }
  }
}

template <class T>
HWY_FLATTEN void cross_entropy(const Losses<T>& given) {
  const Losses<T> losses = given;
  for (int64_t row = 0; row < losses.count; row += lanes<T>) {
    const int64_t count = std::min<int64_t>(lanes<T>, losses.count - row);
    losses.grads != nullptr ? write_gradients<T>(losses, row, count)
                            : write_losses<T>(losses, row, count);
  }
}

template <class T>
constexpr SoftmaxLoops<T> loops = {rows<T>, columns<T>, cross_entropy<T>};

}  // namespace

const SoftmaxLoops<float>* float_softmax_loops() { return &loops<float>; }
const SoftmaxLoops<double>* double_softmax_loops() { return &loops<double>; }

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(float_softmax_loops);
HWY_EXPORT(double_softmax_loops);

template <>
const SoftmaxLoops<float>& softmax_loops() {
  return *HWY_DYNAMIC_DISPATCH(float_softmax_loops)();
}

template <>
const SoftmaxLoops<double>& softmax_loops() {
  return *HWY_DYNAMIC_DISPATCH(double_softmax_loops)();
}

}  // namespace spool::detail::cpu
#endif
