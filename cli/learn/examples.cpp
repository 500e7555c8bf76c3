#include "cli/learn/examples.h"

namespace spool::cli {

Examples Examples::take(const Tensor& rows) const {
  return {x.index_select(0, rows), roles, y.index_select(0, rows), classes};
}

Examples Examples::sample(int64_t count) const {
  return size() <= count ? *this : take(randperm(size()).narrow(0, 0, count));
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
