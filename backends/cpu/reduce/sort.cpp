// Sorting and searching. Every dtype is turned into unsigned keys that order the same way, so one
// radix sort serves them all.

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

template <class T, class Key = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>
Key key_of(T x) {
  constexpr math::SortKey<Key> sort_key(dtype_of<T>);
  using Narrow = std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>;
  return sort_key(std::bit_cast<std::conditional_t<sizeof(T) == sizeof(Key), Key, Narrow>>(x));
}

template <class Word>
struct Item {
  Word key;
  Word position;

  friend bool operator<(Item a, Item b) {
    if constexpr (sizeof(Word) == 4) {
      return (uint64_t{a.key} << 32 | a.position) < (uint64_t{b.key} << 32 | b.position);
    } else {
      return a.key != b.key ? a.key < b.key : a.position < b.position;
    }
  }
};

/// Sorts by one digit of `bits` bits at a time, lowest first, and returns the array that ends up
/// sorted.
template <int bits, class Word>
Item<Word>* radix_sort(Item<Word>* items, Item<Word>* alternate, int64_t count) {
  constexpr Word digit_mask = (1 << bits) - 1;
  Word differences = 0;
  for (int64_t i = 0; i < count; ++i) differences |= items[i].key ^ items[0].key;

  for (size_t shift = 0; shift < 8 * sizeof(Word); shift += bits) {
    if ((differences >> shift & digit_mask) == 0) continue;
    Word places[digit_mask + 1] = {};
    for (int64_t i = 0; i < count; ++i) ++places[items[i].key >> shift & digit_mask];
    Word before = 0;
    for (Word& place : places) before += std::exchange(place, before);
    for (int64_t i = 0; i < count; ++i) {
      const Item<Word> item = items[i];
      alternate[places[item.key >> shift & digit_mask]++] = item;
    }
    std::swap(items, alternate);
  }
  return items;
}

/// Returns the array that starts with the `wanted` lowest items, in order.
template <class Word>
Item<Word>* sort_items(Item<Word>* items, Item<Word>* alternate, int64_t count, int64_t wanted) {
  if (count <= 16 * int64_t{sizeof(Word)}) {
    // Counting the items below each one has no branch to mispredict.
    for (int64_t i = 0; i < count; ++i) {
      int64_t below = 0;
      for (int64_t j = 0; j < i; ++j) below += items[j].key <= items[i].key;
      for (int64_t j = i + 1; j < count; ++j) below += items[j].key < items[i].key;
      alternate[below] = items[i];
    }
    return alternate;
  }
  if (wanted <= count / 48) {
    std::partial_sort(items, items + wanted, items + count);
    return items;
  }
  return count < 4096 ? radix_sort<8>(items, alternate, count)
                      : radix_sort<11>(items, alternate, count);
}

template <class Word>
void sort_rows(const kernel::Sort& kernel, const Operands& operands) {
  const View& in = operands.in();
  const int64_t length = in.shape.back();
  const int64_t wanted = operands.out().shape.back();
  const Word flip = kernel.descending ? ~Word{0} : 0;
  parallel_for(in.numel / length, grain_for(16 * length), [&](int64_t begin, int64_t end) {
    const Scratch<Item<Word>> memory(2 * length);
    Item<Word>* const items = memory.data();
    for (int64_t row = begin; row < end; ++row) {
      dispatch<RealTypes>(operands.op, in.dtype, [&]<class T>() {
        const T* elements = in.as<T>() + row * length;
        for (int64_t i = 0; i < length; ++i) {
          items[i] = {static_cast<Word>(key_of(elements[i]) ^ flip), static_cast<Word>(i)};
        }
      });
      const Item<Word>* sorted = sort_items(items, items + length, length, wanted);
      int64_t* positions = operands.out().as<int64_t>() + row * wanted;
      for (int64_t i = 0; i < wanted; ++i) positions[i] = static_cast<int64_t>(sorted[i].position);
      if (!operands.has_out(1)) continue;
      dispatch_size(in.dtype, [&]<class T>() {
        const T* elements = in.as<T>() + row * length;
        T* values = operands.out(1).as<T>() + row * wanted;
        for (int64_t i = 0; i < wanted; ++i) values[i] = elements[positions[i]];
      });
    }
  });
}

template <class T>
int64_t count_below(const T* sorted, int64_t length, T value, bool or_equal) {
  const auto key = key_of(value);
  const auto counts = [&](T x) { return or_equal ? key_of(x) <= key : key_of(x) < key; };
  int64_t first = 0;
  for (; length > 1; length -= length / 2) {
    first += length / 2 * counts(sorted[first + length / 2]);  // a branch would be mispredicted
  }
  return first + counts(sorted[first]);
}

}  // namespace

void run(const kernel::Sort& kernel, const Operands& operands) {
  const View& in = operands.in();
  if (element_size(in.dtype) <= 4 && in.shape.back() <= UINT32_MAX) {
    sort_rows<uint32_t>(kernel, operands);
  } else {
    sort_rows<uint64_t>(kernel, operands);
  }
}

void run(const kernel::Search& kernel, const Operands& operands) {
  const View& rows = operands.in(0);
  const View& values = operands.in(1);
  const int64_t length = rows.shape.back();
  const int64_t values_per_row = rows.ndim() == 1 ? values.numel : values.shape.back();
  auto* counts = operands.out().as<int64_t>();
  parallel_for(values.numel, grain_for(32), [&](int64_t begin, int64_t end) {
    dispatch<RealTypes>(operands.op, values.dtype, [&]<class T>() {
      for (int64_t i = begin, row = begin / values_per_row; i < end; ++i) {
        if (i == (row + 1) * values_per_row) ++row;
        counts[i] =
            count_below(rows.as<T>() + row * length, length, values.as<T>()[i], kernel.right);
      }
    });
  });
}

}  // namespace spool::detail::cpu
