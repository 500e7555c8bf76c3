// Sorting, selection and searching. Every dtype is turned into unsigned keys that order the same
// way, so one algorithm serves them all.

#include <spool/backends/cpu/reduce/key_loops.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/sort.h>
#include <spool/backends/math/sort_key.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace spool::detail::cpu {
namespace {

/// Calls `body(piece, begin, end)` for each of `pieces` even parts of [0, count).
template <class Body>
void for_each_piece(int64_t pieces, int64_t count, const Body& body) {
  parallel_for(pieces, 1, [&](int64_t first, int64_t last) {
    const Body own = body;  // a copy, which the body's stores cannot alias
    for (int64_t piece = first; piece < last; ++piece) {
      own(piece, piece * count / pieces, (piece + 1) * count / pieces);
    }
  });
}

template <class Word>
struct Item {
  Word key;
  Word position;
};

constexpr int max_digit_bits = 11;
constexpr int64_t max_pieces = 16;

/// One stable pass of a radix sort, which calls `put(place, get(i))` for each item. Each of the
/// `pieces` counts and moves its own part.
template <class Word, class Get, class Put>
void sort_by_digit(Get get, Put put, int64_t count, int shift, int bits, int64_t pieces,
                   Word* all_places) {
  const Word mask = (Word{1} << bits) - 1;
  const auto digit_of = [=](Item<Word> item) { return item.key >> shift & mask; };
  for_each_piece(pieces, count, [=](int64_t piece, int64_t begin, int64_t end) {
    Word* places = all_places + (piece << bits);
    std::fill_n(places, mask + 1, 0);
    for (int64_t i = begin; i < end; ++i) ++places[digit_of(get(i))];
  });
  Word before = 0;
  if (pieces == 1) {
    for (Word digit = 0; digit <= mask; ++digit) before += std::exchange(all_places[digit], before);
  } else {
    for (Word digit = 0; digit <= mask; ++digit) {
      for (int64_t piece = 0; piece < pieces; ++piece)
        before += std::exchange(all_places[(piece << bits) + digit], before);
    }
  }
  for_each_piece(pieces, count, [=](int64_t piece, int64_t begin, int64_t end) {
    Word* places = all_places + (piece << bits);
    for (int64_t i = begin; i < end; ++i) {
      const Item<Word> item = get(i);
      put(places[digit_of(item)]++, item);
    }
  });
}

/// Orders rows of one length, with the working memory for one at a time.
template <class Word>
class RowSorter {
 public:
  RowSorter(const kernel::Sort& kernel, DType dtype, int64_t length, int64_t wanted)
      : kernel_(kernel),
        dtype_(dtype),
        length_(length),
        wanted_(wanted),
        selects_(length > 32 && wanted < length),
        sorted_count_(selects_ ? wanted : length),
        // A stable sort has one result, so here the cuts may follow the number of threads.
        pieces_(std::clamp<int64_t>(sorted_count_ / (4 * parallel_grain), 1,
                                    std::min<int64_t>(available_threads(), max_pieces))),
        pitch_((length + key_padding) / 16 * 16 + 16),
        memory_(2 * pitch_ + 5 * (sorted_count_ + key_padding) + (pieces_ << max_digit_bits)) {}

  /// Writes the wanted positions of a packed row.
  void order(const void* elements, int64_t* positions) const {
    Word* const keys = memory_.data();
    loops_.make_keys(dtype_, elements, length_, kernel_.descending ? ~Word{0} : 0, keys);
    if (!selects_) return sort(keys, kernel_.first, positions);

    Word* const chosen = keys + pitch_;
    select(keys, chosen);
    for (int64_t i = 0; i < wanted_; ++i) keys[i] = keys[chosen[i]];
    sort(keys, 0, positions);
    for (int64_t i = 0; i < wanted_; ++i) positions[i] = static_cast<int64_t>(chosen[positions[i]]);
  }

 private:
  using Selected = typename KeyLoops<Word>::Selected;

  /// Finds the positions that a stable sort would put at the wanted ranks, in the row's order.
  void select(const Word* keys, Word* chosen) const {
    const int64_t first = kernel_.first, end = first + wanted_;
    const Selected high = loops_.select(keys, length_, end - 1, chosen);
    const Selected low = first == 0            ? Selected{0, 0}
                         : first >= high.below ? high
                                               : loops_.select(keys, length_, first, chosen);
    const int64_t found = loops_.find_between(keys, length_, low.key, high.key, chosen);
    if (found == wanted_) return;
    // Of the keys that equal a bound, some lie outside the ranks.
    int64_t low_rank = low.below, high_rank = high.below;
    for (int64_t i = 0, kept = 0; kept < wanted_; ++i) {
      const Word key = keys[chosen[i]];
      const bool is_early = key == low.key && low_rank++ < first;
      const bool is_late = key == high.key && high_rank++ >= end;
      chosen[kept] = chosen[i];
      kept += !is_early && !is_late;
    }
  }

  /// Writes the wanted positions of `sorted_count_` keys, starting at rank `first`. All are wanted
  /// unless they are few, since a long row has been through `select`.
  void sort(const Word* keys, int64_t first, int64_t* positions) const {
    Word* const work = memory_.data() + 2 * pitch_;
    if (sorted_count_ <= loops_.most_to_rank) {
      loops_.rank(keys, sorted_count_, work);
      Word* const order = work + sorted_count_ + key_padding;
      for (int64_t i = 0; i < sorted_count_; ++i) order[work[i]] = static_cast<Word>(i);
      std::copy_n(order + first, wanted_, positions);
      return;
    }
    // Only the bits that tell the keys apart are sorted, and in narrow items if they fit.
    const auto range = loops_.range(keys, sorted_count_);
    const int unused = range.differences == 0 ? 0 : std::countr_zero(range.differences);
    const auto bits = static_cast<int>(std::bit_width((range.highest - range.lowest) >> unused));
    const auto key_at = [=](int64_t i) { return (keys[i] - range.lowest) >> unused; };
    if (bits <= 32 && sorted_count_ <= UINT32_MAX) {
      radix_sort(key_at, bits, reinterpret_cast<uint32_t*>(work), positions);
    } else {
      radix_sort(key_at, bits, work, positions);
    }
  }

  // The first pass reads the keys and the last writes the positions; only the others need items.
  template <class Narrow, class KeyAt>
  void radix_sort(KeyAt key_at, int bits, Narrow* work, int64_t* positions) const {
    const int64_t count = sorted_count_;
    const int widest = count < 4096 ? 8 : max_digit_bits;
    const int passes = std::max(1, (bits + widest - 1) / widest);
    auto* items = reinterpret_cast<Item<Narrow>*>(work);
    auto* alternate = items + count;
    for (int pass = 0, shift = 0; pass < passes; ++pass) {
      const int digit_bits = (bits - shift + passes - pass - 1) / (passes - pass);
      const auto sort_from = [&](auto get) {
        const auto sort_to = [&](auto put) {
          sort_by_digit(get, put, count, shift, digit_bits, pieces_, work + 4 * count);
        };
        if (pass + 1 < passes) {
          sort_to([=](Narrow place, Item<Narrow> item) { alternate[place] = item; });
        } else {
          sort_to([=](Narrow place, Item<Narrow> item) {
            positions[place] = static_cast<int64_t>(item.position);
          });
        }
      };
      if (pass > 0) {
        sort_from([=](int64_t i) { return items[i]; });
      } else {
        sort_from([=](int64_t i) {
          return Item<Narrow>{static_cast<Narrow>(key_at(i)), static_cast<Narrow>(i)};
        });
      }
      std::swap(items, alternate);
      shift += digit_bits;
    }
  }

  const KeyLoops<Word>& loops_ = key_loops<Word>();
  kernel::Sort kernel_;
  DType dtype_;
  int64_t length_;
  int64_t wanted_;
  bool selects_;
  int64_t sorted_count_;
  int64_t pieces_;
  int64_t pitch_;
  /// The keys, the chosen positions, and then what `sort` works in.
  Scratch<Word> memory_;
};

template <class Word>
void sort_rows(const kernel::Sort& kernel, const Operands& operands) {
  const View& in = operands.in();
  const int64_t length = in.shape.back();
  const int64_t wanted = operands.out().shape.back();
  parallel_for(in.numel / length, grain_for(16 * length), [&](int64_t begin, int64_t end) {
    const RowSorter<Word> sorter(kernel, in.dtype, length, wanted);
    for (int64_t row = begin; row < end; ++row) {
      int64_t* positions = operands.out().as<int64_t>() + row * wanted;
      sorter.order(in.data + row * length * element_size(in.dtype), positions);
      if (!operands.has_out(1)) continue;
      dispatch_size(in.dtype, [&]<class T>() {
        const T* elements = in.as<T>() + row * length;
        T* values = operands.out(1).as<T>() + row * wanted;
        parallel_for(wanted, parallel_grain, [=](int64_t first, int64_t last) {
          for (int64_t i = first; i < last; ++i) values[i] = elements[positions[i]];
        });
      });
    }
  });
}

/// Runs `batch` binary searches in step, so that no step waits for the one before it.
template <int batch, class T>
void count_below(const T* sorted, int64_t length, const T* values, bool or_equal, int64_t* counts) {
  using Key = decltype(math::key_of(T()));
  // Counting the keys that are not above a value is counting, in reverse, those that are above it.
  const Key flip = or_equal ? ~Key{0} : 0;
  const int64_t flipped = or_equal ? 0 : -1;
  Key keys[batch];
  int64_t firsts[batch] = {};
  for (int i = 0; i < batch; ++i) keys[i] = math::key_of(values[i]) ^ flip;
  // All ones or 0, since a branch would be mispredicted.
  const auto counts_mask = [&](int i, int64_t at) {
    return (int64_t{(math::key_of(sorted[at]) ^ flip) < keys[i]} - 1) ^ flipped;
  };
  for (; length > 1; length -= length / 2) {
    const int64_t half = length / 2;
#pragma GCC unroll 8
    for (int i = 0; i < batch; ++i) firsts[i] += half & counts_mask(i, firsts[i] + half);
  }
  for (int i = 0; i < batch; ++i) counts[i] = firsts[i] - counts_mask(i, firsts[i]);
}

}  // namespace

void run(const kernel::Sort& kernel, const Operands& operands) {
  const View& in = operands.in();
  if (element_size(in.dtype) <= 4 && in.shape.back() <= UINT32_MAX - key_padding) {
    sort_rows<uint32_t>(kernel, operands);
  } else {
    sort_rows<uint64_t>(kernel, operands);
  }
}

void run(const kernel::Search& kernel, const Operands& operands) {
  constexpr int batch = 8;
  const View& rows = operands.in(0);
  const View& values = operands.in(1);
  const int64_t length = rows.shape.back();
  const int64_t values_per_row = rows.ndim() == 1 ? values.numel : values.shape.back();
  auto* counts = operands.out().as<int64_t>();
  parallel_for(values.numel, grain_for(32), [&](int64_t begin, int64_t end) {
    dispatch<RealTypes>(operands.op, values.dtype, [&]<class T>() {
      for (int64_t i = begin, row = begin / values_per_row; i < end; ++row) {
        const T* sorted = rows.as<T>() + row * length;
        const int64_t last = std::min(end, (row + 1) * values_per_row);
        for (; i + batch <= last; i += batch)
          count_below<batch>(sorted, length, values.as<T>() + i, kernel.right, counts + i);
        for (; i < last; ++i)
          count_below<1>(sorted, length, values.as<T>() + i, kernel.right, counts + i);
      }
    });
  });
}

}  // namespace spool::detail::cpu
