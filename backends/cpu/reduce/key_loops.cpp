// The loops of key_loops.h, for each instruction set.

#include <spool/backends/cpu/reduce/key_loops.h>
#include <spool/backends/math/sort_key.h>

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/reduce/key_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class Word>
constexpr int64_t lanes = hn::MaxLanes(hn::ScalableTag<Word>());

template <class Word>
HWY_INLINE void pad(Word* end) {
  const hn::ScalableTag<Word> d;
  hn::StoreU(hn::Set(d, ~Word{0}), d, end);
}

template <class Word, class T>
HWY_INLINE void convert_to_keys(const T* __restrict elements, int64_t count, Word flip,
                                Word* __restrict keys) {
  // A fixed count is what lets the compiler vectorise.
  constexpr int64_t group = 32;
  int64_t at = 0;
  for (; at + group <= count; at += group) {
    for (int64_t i = 0; i < group; ++i) keys[at + i] = math::key_of(elements[at + i]) ^ flip;
  }
  for (; at < count; ++at) keys[at] = math::key_of(elements[at]) ^ flip;
}

template <class Word>
void make_keys(DType dtype, const void* elements, int64_t count, Word flip, Word* keys) {
  dispatch<RealTypes>("sort", dtype, [&]<class T>() HWY_ATTR {
    if constexpr (sizeof(T) <= sizeof(Word))
      convert_to_keys(static_cast<const T*>(elements), count, flip, keys);
  });
  pad(keys + count);
}

template <class Word>
typename KeyLoops<Word>::Range find_range(const Word* keys, int64_t count) {
  const hn::ScalableTag<Word> d;
  const auto first = hn::Set(d, keys[0]);
  auto lowest = first, highest = first, differences = hn::Zero(d);
  for (int64_t at = 0; at < count; at += lanes<Word>) {
    const auto inside = hn::FirstN(d, std::min(count - at, lanes<Word>));
    const auto x = hn::IfThenElse(inside, hn::LoadU(d, keys + at), first);
    lowest = hn::Min(lowest, x);
    highest = hn::Max(highest, x);
    differences = hn::Or(differences, hn::Xor(x, first));
  }
  Word each[lanes<Word>], all = 0;
  hn::StoreU(differences, d, each);
  for (const Word bits : each) all |= bits;
  return {hn::GetLane(hn::MinOfLanes(d, lowest)), hn::GetLane(hn::MaxOfLanes(d, highest)), all};
}

#if HWY_TARGET != HWY_AVX3 && HWY_TARGET != HWY_SCALAR
/// For each mask of 32-bit lanes, the numbers of its true lanes.
constexpr auto true_lanes = [] {
  std::array<std::array<uint8_t, lanes<uint32_t>>, size_t{1} << lanes<uint32_t>> table = {};
  for (size_t mask = 0; mask < table.size(); ++mask) {
    for (uint8_t lane = 0, found = 0; lane < lanes<uint32_t>; ++lane) {
      if ((mask >> lane & 1) != 0) table[mask][found++] = lane;
    }
  }
  return table;
}();
#endif

/// Packs the chosen lanes at `to`, and may write a whole vector. Most forms of Highway's `Compress`
/// have a local table, which g++ copies to the stack at every call.
template <class D>
HWY_INLINE int64_t pack(D d, hn::Vec<D> x, hn::Mask<D> chosen, hn::TFromD<D>* to) {
#if HWY_TARGET != HWY_SCALAR
  const hn::ScalableTag<uint32_t> narrow;
  const auto parts = hn::BitCast(narrow, x);
  const auto mask = hn::MaskFromVec(hn::BitCast(narrow, hn::VecFromMask(d, chosen)));
#if HWY_TARGET == HWY_AVX3
  x = hn::BitCast(d, hn::Compress(parts, mask));
#else
  uint8_t bits[8] = {};
  hn::StoreMaskBits(narrow, mask, bits);
  const hn::Rebind<uint8_t, decltype(narrow)> bytes;
  const auto sources = hn::PromoteTo(narrow, hn::LoadU(bytes, true_lanes[bits[0]].data()));
  x = hn::BitCast(d, hn::TableLookupLanes(parts, hn::IndicesFromVec(narrow, sources)));
#endif
#endif
  hn::StoreU(x, d, to);
  return static_cast<int64_t>(hn::CountTrue(d, chosen));
}

/// The lowest, middle or highest of three keys drawn at random, whichever is likely nearest `rank`.
template <class Word>
HWY_INLINE Word choose_pivot(const Word* keys, int64_t count, int64_t rank, uint64_t& random) {
  Word drawn[3];
  for (Word& key : drawn) {
    random = random * 6364136223846793005U + 1442695040888963407U;
    key = keys[(random >> 32) * std::min<uint64_t>(count, UINT32_MAX) >> 32];
  }
  const Word low = std::min(drawn[0], drawn[1]), high = std::max(drawn[0], drawn[1]);
  const Word sorted[] = {std::min(low, drawn[2]), std::clamp(drawn[2], low, high),
                         std::max(high, drawn[2])};
  return sorted[(4 * rank >= count) + (4 * rank > 3 * count)];
}

// Quickselect that keeps only the side with the rank. The padding is below no pivot.
template <class Word>
typename KeyLoops<Word>::Selected select(const Word* keys, int64_t count, int64_t rank,
                                         Word* work) {
  const hn::ScalableTag<Word> d;
  uint64_t random = 1;
  for (int64_t dropped = 0;; keys = work) {
    const Word pivot = choose_pivot(keys, count, rank - dropped, random);
    const auto pivots = hn::Set(d, pivot);
    int64_t below = 0, equal = 0;
    for (int64_t at = 0; at < count; at += lanes<Word>) {
      const auto x = hn::LoadU(d, keys + at);
      below += static_cast<int64_t>(hn::CountTrue(d, hn::Lt(x, pivots)));
      equal += static_cast<int64_t>(hn::CountTrue(d, hn::Eq(x, pivots)));
    }
    const bool keeps_lower = rank < dropped + below;
    if (!keeps_lower && rank < dropped + below + equal) return {pivot, dropped + below};

    // Flipping every bit turns one comparison into the other.
    const auto flip = hn::Set(d, keeps_lower ? 0 : ~Word{0});
    for (int64_t at = 0, kept = 0; at < count; at += lanes<Word>) {
      const auto x = hn::LoadU(d, keys + at);
      kept += pack(d, x, hn::Lt(hn::Xor(x, flip), hn::Xor(pivots, flip)), work + kept);
    }
    dropped += keeps_lower ? 0 : below + equal;
    count = keeps_lower ? below : count - below - equal;
    pad(work + count);
  }
}

template <class Word>
int64_t find_between(const Word* keys, int64_t count, Word low, Word high, Word* positions) {
  const hn::ScalableTag<Word> d;
  auto here = hn::Iota(d, 0);
  int64_t found = 0;
  for (int64_t at = 0; at < count; at += lanes<Word>) {
    const auto distance = hn::Sub(hn::LoadU(d, keys + at), hn::Set(d, low));
    const auto inside = hn::Lt(here, hn::Set(d, static_cast<Word>(count)));
    found += pack(d, here, hn::AndNot(hn::Gt(distance, hn::Set(d, high - low)), inside),
                  positions + found);
    here = hn::Add(here, hn::Set(d, lanes<Word>));
  }
  return found;
}

template <class Word>
void rank_keys(const Word* keys, int64_t count, Word* ranks) {
  const hn::ScalableTag<Word> d;
  for (int64_t at = 0; at < count; at += lanes<Word>) {
    const auto own = hn::LoadU(d, keys + at);
    // A true mask is -1. Every earlier key counts unless it is higher, and a later one if lower.
    auto rank = hn::Iota(d, static_cast<Word>(at));
    int64_t other = 0;
    for (; other < at; ++other) {
      rank = hn::Add(rank, hn::VecFromMask(d, hn::Gt(hn::Set(d, keys[other]), own)));
    }
    for (; other < std::min(at + lanes<Word>, count); ++other) {
      const auto key = hn::Set(d, keys[other]);
      const auto is_later = hn::FirstN(d, other - at);
      rank = hn::Add(rank, hn::VecFromMask(d, hn::AndNot(is_later, hn::Gt(key, own))));
      rank = hn::Sub(rank, hn::VecFromMask(d, hn::And(is_later, hn::Lt(key, own))));
    }
    for (; other < count; ++other) {
      rank = hn::Sub(rank, hn::VecFromMask(d, hn::Lt(hn::Set(d, keys[other]), own)));
    }
    hn::StoreU(rank, d, ranks + at);
  }
}

template <class Word>
constexpr KeyLoops<Word> loops = {make_keys<Word>, find_range<Word>,
                                  select<Word>,    find_between<Word>,
                                  rank_keys<Word>, 32 + 4 * lanes<Word>* int64_t{sizeof(Word)}};

}  // namespace

const KeyLoops<uint32_t>* find_narrow_loops() { return &loops<uint32_t>; }
const KeyLoops<uint64_t>* find_wide_loops() { return &loops<uint64_t>; }

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(find_narrow_loops);
HWY_EXPORT(find_wide_loops);

template <>
const KeyLoops<uint32_t>& key_loops() {
  return *HWY_DYNAMIC_DISPATCH(find_narrow_loops)();
}

template <>
const KeyLoops<uint64_t>& key_loops() {
  return *HWY_DYNAMIC_DISPATCH(find_wide_loops)();
}

}  // namespace spool::detail::cpu
#endif
