#include "cli/learn/examples.h"

#include <string_view>
#include <unordered_set>

namespace spool::cli {
namespace {

/// The position of the first of each distinct row of a matrix.
std::vector<int64_t> first_rows(const Tensor& matrix) {
  const Tensor dense = matrix.contiguous();
  const auto* const bytes = static_cast<const char*>(dense.data_ptr());
  const int64_t width = dense.size(1) * dense.element_size();
  std::unordered_set<std::string_view> seen;
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < dense.size(0); ++row) {
    if (seen.emplace(bytes + row * width, width).second) rows.push_back(row);
  }
  return rows;
}

}  // namespace

Examples Examples::take(const Tensor& rows) const {
  return {x.index_select(0, rows), roles, y.index_select(0, rows), classes};
}

Examples Examples::sample(int64_t count) const {
  return size() <= count ? *this : take(randperm(size()).narrow(0, 0, count));
}

Tensor original_rows(const Examples& examples) {
  std::vector<Tensor> measurements;
  for (int64_t i = 0; i < examples.x.size(1); ++i) {
    const Tensor column = examples.x.select(1, i);
    if (examples.roles[i] == Role::number && !equal(column, round(column))) {
      measurements.push_back(column);
    }
  }
  if (measurements.size() < 2) return arange(examples.size());
  const std::vector<int64_t> originals =
      first_rows(cat({examples.x, examples.y.to(float64).unsqueeze(1)}, 1));
  const bool are_copies = 5 * std::ssize(originals) >= examples.size() &&
                          10 * first_rows(stack(measurements, 1)).size() >= 9 * originals.size();
  return are_copies ? tensor(originals) : arange(examples.size());
}

std::vector<Fold> make_folds(const Tensor& strata, int64_t count) {
  constexpr int64_t parts = 5;
  const Tensor shuffled = randperm(strata.size(0));
  const ValuesAndIndices sorted = sort(strata.index_select(0, shuffled));
  const Tensor rows = shuffled.index_select(0, sorted.indices);
  const Tensor is_repeat = cat({zeros({1}, {.dtype = bool_}), diff(sorted.values) == 0});
  const Tensor part = (is_repeat.to(int64).cumsum(0) - 1) % parts;

  std::vector<Fold> folds;
  for (int64_t i = 0; i < count; ++i) {
    const Tensor validates = is_repeat & (part == i);
    if (!validates.any().item<bool>()) break;
    folds.push_back({rows.masked_select(~validates), rows.masked_select(validates)});
  }
  return folds;
}

}  // namespace spool::cli
