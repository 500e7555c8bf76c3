#pragma once

// The SIMD loops of sorting and selection, over the unsigned keys of math::SortKey.

#include <spool/tensor/dtype.h>

#include <cstdint>

namespace spool::detail::cpu {

/// Every array that these loops are given has room for this many more words than it holds.
inline constexpr int64_t key_padding = 32;

template <class Word>
struct KeyLoops {
  struct Range {
    Word lowest;
    Word highest;
    /// The bits in which some two keys differ.
    Word differences;
  };
  struct Selected {
    Word key;
    /// How many keys are lower.
    int64_t below;
  };

  /// The keys of packed elements that are no wider than a word, each XORed with `flip`. It pads
  /// them with the highest word, as `select` needs.
  void (*make_keys)(DType dtype, const void* elements, int64_t count, Word flip, Word* keys);
  Range (*range)(const Word* keys, int64_t count);
  /// The key that a sort would put at `rank`. `work` is as long as `keys`.
  Selected (*select)(const Word* keys, int64_t count, int64_t rank, Word* work);
  /// Writes the positions of the keys from `low` to `high`, in order, and returns how many.
  int64_t (*find_between)(const Word* keys, int64_t count, Word low, Word high, Word* positions);
  /// Each key's place in a stable sort. It compares every pair, and has no branch to mispredict.
  void (*rank)(const Word* keys, int64_t count, Word* ranks);
  /// Up to this many keys, that is faster than a radix sort.
  int64_t most_to_rank;
};

/// For uint32_t and uint64_t, on the best instruction set.
template <class Word>
const KeyLoops<Word>& key_loops();
template <>
const KeyLoops<uint32_t>& key_loops();
template <>
const KeyLoops<uint64_t>& key_loops();

}  // namespace spool::detail::cpu
