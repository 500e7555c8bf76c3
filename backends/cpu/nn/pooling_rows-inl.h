// The sums and stores of rows that pooling_planes.cpp and pooling_global.cpp share. Include it
// after <hwy/highway.h>, once for each target.

#if defined(SPOOL_POOLING_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_POOLING_ROWS_INL_H
#undef SPOOL_POOLING_ROWS_INL_H
#else
#define SPOOL_POOLING_ROWS_INL_H
#endif

#include <hwy/highway.h>
#include <spool/backends/cpu/simd/math-inl.h>
#include <spool/backends/cpu/simd/square-inl.h>

#include <algorithm>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// Stores a vector, or as many lanes as there is `room` for.
template <class D>
HWY_INLINE void store_within(hn::Vec<D> values, D d, hn::TFromD<D>* to, int64_t room) {
  if (HWY_LIKELY(room >= static_cast<int64_t>(hn::Lanes(d)))) return hn::StoreU(values, d, to);
  HWY_ALIGN hn::TFromD<D> all[hn::MaxLanes(d)];
  hn::Store(values, d, all);
  std::copy_n(all, room, to);
}

/// Sums go in blocks of this many terms, which lose less than one long sum would.
inline constexpr int64_t block_terms = 64;

template <class T>
HWY_NOINLINE T sum_of_run(const T* x, int64_t count) {
  const Tag<T> d;
  double total = 0;
  for (int64_t i = 0; i < count;) {
    const int64_t stop = std::min(count, i + 2 * block_terms * lanes<T>);
    Vec<T> even = hn::Zero(d), odd = even;
    for (; i + 2 * lanes<T> < stop; i += 2 * lanes<T>) {
      even = hn::Add(even, hn::LoadU(d, x + i));
      odd = hn::Add(odd, hn::LoadU(d, x + i + lanes<T>));
    }
    for_each_vector<T>(
        i, stop, [&](int64_t j, auto part) HWY_ATTR { even = hn::Add(even, part.load(x + j)); });
    total += hn::GetLane(hn::SumOfLanes(d, hn::Add(even, odd)));
    i = stop;
  }
  return static_cast<T>(total);
}

/// `count` vectors of the sum of some rows.
template <int count, class T, class Part>
HWY_INLINE void sum_vectors(T* sum, const T* x, int64_t rows, int64_t stride, Part part) {
  const Tag<T> d;
  for (int64_t first = 0; first < rows; first += block_terms) {
    Vec<T> sums[count];
    SPOOL_UNROLL for (auto& one : sums) one = hn::Zero(d);
    for (int64_t row = first; row < std::min(rows, first + block_terms); ++row) {
      SPOOL_UNROLL for (int i = 0; i < count; ++i) {
        sums[i] = hn::Add(sums[i], part.load(x + row * stride + i * lanes<T>));
      }
    }
    SPOOL_UNROLL for (int i = 0; i < count; ++i) {
      T* to = sum + i * lanes<T>;
      hn::Store(first == 0 ? sums[i] : hn::Add(sums[i], hn::Load(d, to)), d, to);
    }
  }
}

/// The sum of one or more rows, as whole aligned vectors.
template <class T>
HWY_NOINLINE void sum_rows(T* sum, const T* x, int64_t rows, int64_t stride, int64_t width) {
  int64_t i = 0;
  for (; i + 8 * lanes<T> < width; i += 8 * lanes<T>) {
    sum_vectors<8>(sum + i, x + i, rows, stride, Whole<T>());
  }
  for (; i + 2 * lanes<T> < width; i += 2 * lanes<T>) {
    sum_vectors<2>(sum + i, x + i, rows, stride, Whole<T>());
  }
  for (; i < width; i += lanes<T>) {
    sum_vectors<1>(sum + i, x + i, rows, stride, Tail<T>(std::min<int64_t>(lanes<T>, width - i)));
  }
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
