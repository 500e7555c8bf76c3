#pragma once

// In which order einsum multiplies its operands.

#include <array>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace spool::detail {

inline constexpr size_t label_count = 128;
using LabelSet = std::bitset<label_count>;
using LabelSizes = std::array<int64_t, label_count>;

/// Replaces the term `first` by its product with `second`, summed over the labels not `kept`.
struct Contraction {
  size_t first;
  size_t second;
  LabelSet kept;
};

/// Contractions that leave the product of all `terms` in the first of them, with little arithmetic
/// and small intermediates. The time to choose grows linearly with the number of terms.
std::vector<Contraction> contraction_order(const std::vector<LabelSet>& terms,
                                           const LabelSet& output, const LabelSizes& sizes);

}  // namespace spool::detail
