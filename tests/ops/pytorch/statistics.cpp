// The ops of tests/fixtures/groups/statistics.py.

#include <map>

#include "tests/ops/pytorch/replay.h"

using namespace spool;
using namespace spool::test;

namespace {

QuantileOptions quantile_options(const Arguments& a) {
  using enum QuantileInterpolation;
  const std::map<std::string, QuantileInterpolation> interpolations = {{"linear", linear},
                                                                       {"lower", lower},
                                                                       {"higher", higher},
                                                                       {"midpoint", midpoint},
                                                                       {"nearest", nearest}};
  return {a[2].optional_integer(), B(3), interpolations.at(a[4].word)};
}

Tensors replay_histogram(const Arguments& a) {
  HistogramOptions options = {.weight = T(3), .density = B(4)};
  for (const Argument& each : a[2].items) options.range.push_back(each.real());
  const HistogramResult result =
      a[1].is_tensor() ? histogram(X, T(1), options) : histogram(X, I(1), options);
  return {result.hist, result.bin_edges};
}

// clang-format off
constexpr Replay replays[] = {
  CALL(erfc, X) CALL(erfinv, X) CALL(lgamma, X) CALL(digamma, X)
  CALL(xlogy, O(0), O(1))
  CALL(polygamma, I(1), X)
  CALL(logit, X, a[1].optional_real())
  CALL(cummax, X, I(1))
  CALL(cummin, X, I(1))
  CALL(logcumsumexp, X, I(1))
  CALL(quantile, X, O(1), quantile_options(a))
  CALL(nanquantile, X, O(1), quantile_options(a))
  OP(histogram, replay_histogram(a))
  CALL(histc, X, I(1), R(2), R(3))
};
// clang-format on

}  // namespace

TEST_CASE("the statistics give PyTorch's answers") { check_fixtures("statistics", replays); }
