// Pooling of images that have one channel, where vectors run along a row of the result.
// A vector that is too long for its row spills into the next, which is written later.

#include <spool/backends/cpu/nn/pooling.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/simd/prefetch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/rounding.h>

#include <algorithm>
#include <limits>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/nn/pooling_planes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <spool/backends/cpu/nn/pooling_rows-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T>
using Index = hwy::MakeSigned<T>;

/// Up to this many vectors are permuted into one, which is faster than a gather.
constexpr int64_t most_permuted = 4;

/// The windows along a row, in groups that fill a vector.
template <class T>
struct WindowGroups {
  struct Group {
    /// The least of its windows' first taps.
    int64_t first;
    /// How many vectors from there hold the others.
    int64_t vectors;
    /// The most taps in a window.
    int64_t taps;
    /// Whether they all have that many, and start 2 apart.
    bool is_halving;
  };

  WindowGroups(const std::vector<Span>& spans, int64_t step)
      : step(step),
        groups(ceil_div(std::ssize(spans), lanes<T>)),
        offsets(groups.size() * lanes<T>),
        counts(offsets.size()) {
    for (int64_t start = 0; start < std::ssize(spans); start += lanes<T>) {
      const int64_t stop = std::min(start + lanes<T>, std::ssize(spans));
      Group& group = groups[start / lanes<T>] = {spans[start].begin, 1, 0, true};
      for (int64_t i = start; i < stop; ++i) group.first = std::min(group.first, spans[i].begin);
      for (int64_t i = start; i < stop; ++i) {
        const int64_t length = spans[i].end - spans[i].begin;
        if (length <= 0) continue;
        offsets[i] = static_cast<Index<T>>(spans[i].begin - group.first);
        counts[i] = static_cast<Index<T>>(step == 1 ? length : ceil_div(length, step));
        group.vectors = std::max<int64_t>(group.vectors, offsets[i] / lanes<T> + 1);
        group.taps = std::max<int64_t>(group.taps, counts[i]);
      }
      for (int64_t i = start; i < stop; ++i) {
        group.is_halving &= counts[i] == group.taps && offsets[i] == 2 * (i - start);
      }
    }
  }

  int64_t step;
  std::vector<Group> groups;
  /// For each window, how far its first tap is from the group's, and how many taps it has.
  std::vector<Index<T>> offsets;
  std::vector<Index<T>> counts;
};

/// Reads the same tap of each window in a group.
template <class T>
class TapReader {
 public:
  static constexpr bool has_every_tap = false;

  /// `room` elements may be read from the start of the last row.
  HWY_INLINE TapReader(const WindowGroups<T>& windows, int64_t column, int64_t room)
      : offsets(hn::LoadU(di, windows.offsets.data() + column)),
        counts(hn::LoadU(di, windows.counts.data() + column)),
        group(windows.groups[static_cast<size_t>(column) / lanes<T>]),
        step(windows.step),
        permutes_(group.vectors <= most_permuted &&
                  group.first + (group.taps - 1) * step + group.vectors * lanes<T> <= room) {}

  /// The windows that have such a tap. What `read` gives for the others means nothing.
  HWY_INLINE hn::Mask<Tag<T>> has(int64_t tap) const {
    return hn::RebindMask(d, hn::Gt(counts, hn::Set(di, static_cast<Index<T>>(tap))));
  }

  HWY_INLINE Vec<T> read(const T* row, int64_t tap) const {
    const T* from = row + group.first + tap * step;
    if (HWY_UNLIKELY(!permutes_)) {
      return hn::GatherIndex(d, from, hn::IfThenElseZero(hn::RebindMask(di, has(tap)), offsets));
    }
    const auto order = hn::IndicesFromVec(d, hn::And(offsets, hn::Set(di, lanes<T> - 1)));
    prefetch_ahead(from);
    Vec<T> values = hn::TableLookupLanes(hn::LoadU(d, from), order);
    SPOOL_UNROLL for (int i = 1; i < most_permuted; ++i) {
      if (i >= group.vectors) break;
      prefetch_ahead(from + i * lanes<T>);
      const auto is_later = hn::RebindMask(d, hn::Gt(offsets, hn::Set(di, i * lanes<T> - 1)));
      values = hn::IfThenElse(
          is_later, hn::TableLookupLanes(hn::LoadU(d, from + i * lanes<T>), order), values);
    }
    return values;
  }

  static constexpr Tag<T> d = {};
  static constexpr Tag<Index<T>> di = {};

  const Vec<Index<T>> offsets;
  const Vec<Index<T>> counts;
  const typename WindowGroups<T>::Group group;
  const int64_t step;

 private:
  bool permutes_;
};

/// The same for a group that `is_halving`, as most are. It needs no tables and no masks.
template <class T>
struct HalvingReader {
  static constexpr bool has_every_tap = true;

  HWY_INLINE bool fits(int64_t room) const {
    return group.is_halving && group.first + (group.taps - 1) * step + 2 * lanes<T> <= room;
  }

  HWY_INLINE hn::Mask<Tag<T>> has(int64_t tap) const {
    return hn::FirstN(Tag<T>(), tap < group.taps ? lanes<T> : 0);
  }

  HWY_INLINE Vec<T> read(const T* row, int64_t tap) const {
    const Tag<T> d;
    const T* from = row + group.first + tap * step;
#if HWY_TARGET == HWY_SCALAR
    return hn::LoadU(d, from);
#else
    prefetch_ahead(from);
    prefetch_ahead(from + lanes<T>);
    return hn::ConcatEven(d, hn::LoadU(d, from + lanes<T>), hn::LoadU(d, from));
#endif
  }

  Vec<Index<T>> offsets;
  const typename WindowGroups<T>::Group& group;
  int64_t step;
};

/// Calls `body(begin, end)` on ranges of the result's rows, counted over all the images.
template <class Body>
void share_rows(const Operands& operands, const Body& body) {
  const int64_t rows = operands.out().shape[0] * operands.out().shape[1];
  parallel_for(rows, grain_for((operands.in().numel + operands.out().numel) / rows), body);
}

template <class T, bool with_positions>
HWY_FLATTEN void max_rows(const Operands& operands, const PoolingAxis& rows,
                          const WindowGroups<T>& windows, int64_t begin, int64_t end) {
  using Limits = std::numeric_limits<T>;
  const Tag<T> d;
  const Tag<Index<T>> di;
  const int64_t x_height = operands.in().shape[1];
  const int64_t x_width = operands.in().shape[2];
  const int64_t x_size = operands.in().numel;
  const int64_t height = operands.out().shape[1];
  const int64_t width = operands.out().shape[2];
  const int64_t row_step = rows.step;
  const int64_t step = windows.step;
  const auto* groups = windows.groups.data();
  const auto evens = hn::Add(hn::Iota(di, 0), hn::Iota(di, 0));
  const T* x = operands.in().as<T>();
  T* y = operands.out().as<T>();
  int64_t image = begin / height * x_height * x_width;
  for (int64_t line = begin, y_row = begin % height; line < end; ++line) {
    const Span span = rows.taps[y_row];
    const int64_t room = x_size - image - (span.end - 1) * x_width;
    const auto pool_group = [&]<class Reader>(const Reader& taps, int64_t column) HWY_ATTR {
      const auto position = [&](int64_t row, int64_t tap) HWY_ATTR {
        const int64_t first = row * x_width + taps.group.first + tap * taps.step;
        return hn::Add(taps.offsets, hn::Set(di, static_cast<Index<T>>(first)));
      };
      auto best = hn::Set(d, Limits::has_infinity ? -Limits::infinity() : Limits::lowest());
      auto where = hn::Set(di, -1);
      if (with_positions && span.begin < span.end) {
        where = hn::IfThenElse(hn::RebindMask(di, taps.has(0)), position(span.begin, 0), where);
      }
      for (int64_t row = span.begin; row < span.end; row += row_step) {
        for (int64_t tap = 0; tap < taps.group.taps; ++tap) {
          const Vec<T> value = taps.read(x + image + row * x_width, tap);
          auto wins = hn::Gt(value, best);
          // IsNaN is slower here with AVX-512.
          if constexpr (Limits::has_quiet_NaN) wins = hn::Or(wins, hn::Not(hn::Eq(value, value)));
          if constexpr (!Reader::has_every_tap) wins = hn::And(wins, taps.has(tap));
          best = hn::IfThenElse(wins, value, best);
          if constexpr (with_positions) {
            where = hn::IfThenElse(hn::RebindMask(di, wins), position(row, tap), where);
          }
        }
      }
      const int64_t at = line * width + column;
      store_within(best, d, y + at, end * width - at);
      if constexpr (with_positions && sizeof(T) == sizeof(int32_t)) {
        store_within(where, di, operands.out(1).as<int32_t>() + at, end * width - at);
      } else if constexpr (with_positions) {
        const hn::Rebind<uint32_t, Tag<T>> narrow;
        store_within(hn::TruncateTo(narrow, hn::BitCast(Tag<uint64_t>(), where)), narrow,
                     operands.out(1).as<uint32_t>() + at, end * width - at);
      }
    };
    for (int64_t column = 0; column < width; column += lanes<T>) {
      const HalvingReader<T> halving{evens, groups[static_cast<size_t>(column) / lanes<T>], step};
      if (halving.fits(room)) {
        pool_group(halving, column);
      } else {
        pool_group(TapReader<T>(windows, column, room), column);
      }
    }
    if (++y_row == height) {
      y_row = 0;
      image += x_height * x_width;
    }
  }
}

/// Either pass of an average adds up some rows of the source, and then windows of that sum. The
/// forward pass divides the results by their windows' divisors, and the backward pass the terms.
template <class T>
class Averages {
 public:
  Averages(const kernel::Pooling& kernel, const PoolingAxis& rows, const PoolingAxis& columns)
      : backward_(kernel.pass == kernel::Pass::backward),
        divisor_(kernel.divisor),
        row_taps_(rows.taps),
        rows_(backward_ ? rows.windows : rows.taps),
        columns_(backward_ ? columns.windows : columns.taps),
        windows_(columns_, 1),
        column_counts_(round_up(std::ssize(columns.taps), lanes<T>), 1) {
    for (size_t i = 0; divisor_ == 0 && i < columns.taps.size(); ++i) {
      column_counts_[i] = static_cast<T>(columns.taps[i].count);
    }
    for (const auto& group : windows_.groups) {
      are_long_ |= group.taps > 32 ||
                   (group.taps > most_permuted && group.vectors > most_permuted) ||
                   (group.taps > 8 && std::ssize(columns_) < group.taps);
    }
  }

  void run(const Operands& operands, int64_t begin, int64_t end) const {
    const int64_t source_height = operands.in().shape[1];
    const int64_t source_width = operands.in().shape[2];
    const int64_t source_size = operands.in().numel;
    const int64_t height = std::ssize(rows_);
    const int64_t width = std::ssize(columns_);
    const int64_t padded = source_width + (most_permuted + 1) * lanes<T>;
    const Scratch<T> sum(padded);
    std::fill(sum.data() + source_width, sum.data() + padded, T{0});
    int64_t image = begin / height * source_height * source_width;
    for (int64_t line = begin, row = begin % height; line < end; ++line) {
      const Span span = rows_[row];
      const int64_t start = image + span.begin * source_width;
      const T* source = operands.in().as<T>() + start;
      T* target = operands.out().as<T>() + line * width;
      const int64_t room = (end - line) * width;
      if (backward_ && line > begin && row > 0 && span.begin == rows_[row - 1].begin &&
          span.end == rows_[row - 1].end) {
        std::copy_n(target - width, width, target);
      } else if (span.begin >= span.end) {
        std::fill_n(target, width, T{0});
      } else if (backward_) {
        sum_shares(sum.data(), source, span, source_width);
        sum_windows<false>(target, room, sum.data(), padded, 1);
      } else if (span.end - span.begin == 1) {
        sum_windows<true>(target, room, source, source_size - start, row_count(row));
      } else {
        sum_rows(sum.data(), source, span.end - span.begin, source_width, source_width);
        sum_windows<true>(target, room, sum.data(), padded, row_count(row));
      }
      if (++row == height) {
        row = 0;
        image += source_height * source_width;
      }
    }
  }

 private:
  /// A window's divisor is this times one of `column_counts_`.
  T row_count(int64_t row) const {
    return static_cast<T>(divisor_ != 0 ? divisor_ : row_taps_[row].count);
  }

  HWY_INLINE Vec<T> divisors(T row_count, int64_t column) const {
    return hn::Mul(hn::Set(Tag<T>(), row_count), hn::LoadU(Tag<T>(), &column_counts_[column]));
  }

  HWY_INLINE void sum_shares(T* sum, const T* grad, Span rows, int64_t width) const {
    const Tag<T> d;
    for (int64_t row = rows.begin; row < rows.end; ++row, grad += width) {
      const T count = row_count(row);
      for_each_vector<T>(0, width, [&](int64_t i, auto part) HWY_ATTR {
        const Vec<T> share = hn::Div(part.load(grad + i), divisors(count, i));
        hn::Store(row == rows.begin ? share : hn::Add(share, hn::Load(d, sum + i)), d, sum + i);
      });
    }
  }

  template <bool divides>
  HWY_NOINLINE void sum_windows(T* target, int64_t target_room, const T* row, int64_t row_room,
                                T row_count) const {
    const int64_t width = std::ssize(columns_);
    for (int64_t i = 0; are_long_ && i < width; ++i) {
      const T sum = sum_of_run(row + columns_[i].begin, columns_[i].end - columns_[i].begin);
      target[i] = divides ? sum / (row_count * column_counts_[i]) : sum;
    }
    if (are_long_) return;
    for (int64_t column = 0; column < width; column += lanes<T>) {
      const TapReader<T> taps(windows_, column, row_room);
      Vec<T> sum = hn::Zero(Tag<T>());
      for (int64_t tap = 0; tap < taps.group.taps; ++tap) {
        sum = hn::Add(sum, hn::IfThenElseZero(taps.has(tap), taps.read(row, tap)));
      }
      if constexpr (divides) sum = hn::Div(sum, divisors(row_count, column));
      store_within(sum, Tag<T>(), target + column, target_room - column);
    }
  }

  bool backward_;
  int64_t divisor_;
  const std::vector<Span>& row_taps_;
  /// What each row and column of the result reads.
  const std::vector<Span>& rows_;
  const std::vector<Span>& columns_;
  WindowGroups<T> windows_;
  std::vector<T> column_counts_;
  /// Whether vectors had better run along each window.
  bool are_long_ = false;
};

template <class T>
void max_of_planes(const Operands& operands, const PoolingAxis& rows, const PoolingAxis& columns) {
  const WindowGroups<T> windows(columns.taps, columns.step);
  const auto loop = operands.has_out(1) ? max_rows<T, true> : max_rows<T, false>;
  pool_widened(operands, [&](const Operands& wide) {
    share_rows(wide, [&](int64_t begin, int64_t end) { loop(wide, rows, windows, begin, end); });
  });
}

}  // namespace

void planes(const kernel::Pooling& kernel, const Operands& operands, const PoolingAxis& rows,
            const PoolingAxis& columns) {
  if (operands.in().dtype == int64) return max_of_planes<int64_t>(operands, rows, columns);
  dispatch_widened(operands.op, operands.in().dtype, [&]<class T>() HWY_ATTR {
    if (kernel.kind == kernel::Pooling::Kind::max) return max_of_planes<T>(operands, rows, columns);
    const Averages<T> averages(kernel, rows, columns);
    pool_widened(operands, [&](const Operands& wide) {
      share_rows(wide, [&](int64_t begin, int64_t end) { averages.run(wide, begin, end); });
    });
  });
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(planes);

void pool_planes(const kernel::Pooling& kernel, const Operands& operands, const PoolingAxis& rows,
                 const PoolingAxis& columns) {
  HWY_DYNAMIC_DISPATCH(planes)(kernel, operands, rows, columns);
}

}  // namespace spool::detail::cpu
#endif
