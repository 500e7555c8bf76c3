#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/fused/chain.cpp"
#include <spool/backends/cpu/fused/chain.h>
#include <spool/backends/cpu/simd/target.h>

#include <algorithm>
#include <cstring>
#include <tuple>
// foreach_target.h goes first.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/elementwise/row_loop-inl.h>

// Machines without AVX2 are too few to justify the code.
#if SPOOL_IS_TUNED_TARGET

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

/// Enough work to hide the choice of each link's formula, and the latency of its instructions.
constexpr int64_t vectors = 8;
constexpr int64_t block_bytes = vectors * HWY_MAX_BYTES;
/// The hardware prefetcher loses a stream while other instructions work on the tile.
constexpr int64_t lead = 2048;

template <class T>
struct Block {
  HWY_INLINE void load(RowInput from, int64_t at) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < vectors; ++i) {
      std::memcpy(&values[i], from.data + ((at + i * HWY_MAX_BYTES) & from.mask), HWY_MAX_BYTES);
    }
  }

  HWY_INLINE void store(std::byte* to) const {
#pragma GCC unroll 8
    for (int64_t i = 0; i < vectors; ++i)
      std::memcpy(to + i * HWY_MAX_BYTES, &values[i], HWY_MAX_BYTES);
  }

  /// Infinities of both signs count too, which only costs time.
  HWY_INLINE bool holds_nan() const {
    const Vector<T> sum = ((values[0] + values[1]) + (values[2] + values[3])) +
                          ((values[4] + values[5]) + (values[6] + values[7]));
    return !hn::AllFalse(Tag<T>(), hn::IsNaN(vector_formula::to_highway(sum)));
  }

  template <class F, bool IsLeft, int64_t Step>
  HWY_INLINE void combine(const std::byte* other) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < vectors; ++i) {
      Vector<T> y;
      std::memcpy(&y, other + i * Step, sizeof y);
      values[i] = IsLeft ? F::apply(values[i], y) : F::apply(y, values[i]);
    }
  }

  template <class F>
  HWY_INLINE void apply(const Link& link, int64_t at) {
    if constexpr (F::arity == 1) {
#pragma GCC unroll 8
      for (Vector<T>& x : values) x = F::apply(x);
    } else if (link.side == Link::Side::both) {
#pragma GCC unroll 8
      for (Vector<T>& x : values) x = F::apply(x, x);
    } else if (link.other.mask == 0) {
      link.side == Link::Side::left ? combine<F, true, 0>(link.other.data)
                                    : combine<F, false, 0>(link.other.data);
    } else {
      link.side == Link::Side::left ? combine<F, true, HWY_MAX_BYTES>(link.other.data + at)
                                    : combine<F, false, HWY_MAX_BYTES>(link.other.data + at);
    }
  }

  Vector<T> values[vectors];
};

/// The vector form of a formula.
template <class F, class... All>
std::tuple_element_t<formula::id<F>, std::tuple<All...>> vector_form(formula::List<All...>);

template <class T, class... F>
HWY_INLINE void apply_link(Block<T>& block, const Link& link, int64_t at, formula::List<F...> all) {
  static_cast<void>(
      ((link.operation == all.template index_of<F>() &&
        (block.template apply<decltype(vector_form<F>(vector_formula::All()))>(link, at), true)) ||
       ...));
}

template <class T>
int64_t run_chain(std::byte* out, RowInput first, std::span<const Link> links, int64_t count,
                  std::span<const std::byte* const> streams) {
  const int64_t bytes = count * int64_t{sizeof(T)};
  const int64_t whole = bytes - bytes % block_bytes;
  // The last block overlaps the one before it, so in place it must read its inputs first.
  alignas(HWY_MAX_BYTES) std::byte last[block_bytes];
  for (int64_t next = whole == bytes ? 0 : -block_bytes; next < whole; next += block_bytes) {
    const int64_t at = next < 0 ? bytes - block_bytes : next;
    for (const std::byte* stream : streams) {
#pragma GCC unroll 8
      for (int64_t i = 0; i < block_bytes; i += cache_line) prefetch(stream, at + lead + i);
    }
    Block<T> block;
    block.load(first, at);
    for (const Link& link : links) apply_link(block, link, at, Chained());
    if (HWY_UNLIKELY(block.holds_nan())) return std::max<int64_t>(next, 0) / int64_t{sizeof(T)};
    block.store(next < 0 ? last : out + at);
  }
  if (whole != bytes) std::memcpy(out + bytes - block_bytes, last, block_bytes);
  return count;
}

ChainKernel find_chain_kernel(DType dtype) {
  if (dtype == float32) return {block_bytes / 4, run_chain<float>};
  return dtype == float64 ? ChainKernel{block_bytes / 8, run_chain<double>} : ChainKernel();
}

}  // namespace
}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#else

namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {
ChainKernel find_chain_kernel(DType /*dtype*/) { return {}; }
}  // namespace
}  // namespace spool::detail::cpu::HWY_NAMESPACE

#endif

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(find_chain_kernel);

ChainKernel chain_kernel(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_chain_kernel)(dtype); }

int chained_operation(int formula) {
  return [formula]<class... F>(formula::List<F...> all) {
    return std::max({(formula == formula::id<F> ? all.template index_of<F>() : -1)...});
  }(Chained());
}

}  // namespace spool::detail::cpu
#endif
