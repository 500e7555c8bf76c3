#include <doctest/doctest.h>
#include <spool/spool.h>

#include <algorithm>
#include <cfloat>

#include "tests/ops/reduce/helpers.h"

using namespace spool;
using namespace spool::test;

namespace {

Tensor on_device(const Doubles& values, DType dtype = float64) {
  return tensor(values, {dtype, test_device()});
}

Line sorted_quantiles(Line x, const Line& fractions, QuantileInterpolation how, bool skips_nan) {
  using enum QuantileInterpolation;
  const bool had_nan = std::erase_if(x, [](double each) { return std::isnan(each); }) > 0;
  Line result(fractions.size(), NAN);
  if (x.empty() || (had_nan && !skips_nan)) return result;
  std::sort(x.begin(), x.end());
  for (size_t i = 0; i < fractions.size(); ++i) {
    const double rank = fractions[i] * static_cast<double>(x.size() - 1);
    const auto at = [&](double whole) { return x[static_cast<size_t>(whole)]; };
    const double low = at(std::floor(rank)), high = at(std::ceil(rank));
    const double share = how == linear ? rank - std::floor(rank) : 0.5;
    result[i] = how == lower || low == high ? low
                : how == higher             ? high
                : how == nearest            ? at(std::nearbyint(rank))
                                            : low * (1 - share) + high * share;
  }
  return result;
}

/// Along the first axis, which the fractions then replace.
Row quantile_row(const Line& fractions, QuantileInterpolation how, bool skips_nan) {
  const auto op = [=](const Tensors& x) {
    const Tensor q = on_device(fractions);
    return skips_nan ? nanquantile(x[0], q, 0, false, how) : quantile(x[0], q, 0, false, how);
  };
  const auto line = [=](const Line& x) { return sorted_quantiles(x, fractions, how, skips_nan); };
  return {.op = op,
          .reference = [=](const Arrays& x) { return map_lines(x[0], 0, line); },
          .samples = {{{1}}, {{7, 2, 3}}},
          .large = {{{403, 5}}},
          .dtypes = {bfloat16, float32, float64},
          .special_values = true};
}

Doubles counts_between(const Doubles& edges, const Doubles& values) {
  Doubles counts(edges.size() - 1);
  for (const double each : values) {
    if (!(each >= edges.front() && each <= edges.back())) continue;
    ++counts[std::upper_bound(edges.begin(), edges.end() - 1, each) - edges.begin() - 1];
  }
  return counts;
}

}  // namespace

// One fraction is selected, a few are selected in turn, and many are read from a sort.
OP_ROWS("quantile and nanquantile") {
  using enum QuantileInterpolation;
  check_row(quantile_row({0.9}, linear, false));
  check_row(quantile_row({0.75, 0.1, 1}, linear, true));
  check_row(quantile_row({0, 0.3, 0.25, 0.6, 0.95}, midpoint, true));
  check_row(quantile_row({0.25, 0.75}, nearest, false));
  check_row(quantile_row({0.4}, lower, true));
  check_row(quantile_row({0.4}, higher, false));
}

TEST_CASE("a quantile's shape follows q, dim and keepdim") {
  const Tensor x = ones({2, 3}, {.device = test_device()});
  CHECK(quantile(x, 0.5).shape() == Shape{});
  CHECK(quantile(x, on_device({0.5}), {.keepdim = true}).shape() == Shape{1, 1, 1});
  CHECK(quantile(x, on_device({}), 0).shape() == Shape{0, 3});
  CHECK(quantile(x.narrow(0, 0, 0), 0.5, 1, true).shape() == Shape{0, 1});
  CHECK_THROWS_AS(quantile(x.narrow(0, 0, 0), 0.5, 0), Error);
}

TEST_CASE("the rounding of a float32 q does not move a quantile to the next rank") {
  const Tensor x = arange(11, {float32, test_device()});
  CHECK(equal(quantile(x, x / 10, {.interpolation = QuantileInterpolation::lower}), x));
  CHECK(equal(quantile(x, x / 10, {.interpolation = QuantileInterpolation::higher}), x));
}

TEST_CASE("quantiles interpolate without overflow or NaN") {
  const DetectNan guard;
  const Tensor q = on_device({0, 0.25, 0.5, 1});
  const auto of = [&](const Doubles& x) { return quantile(on_device(x), q).to_vector<double>(); };
  CHECK(of({-0x1p1023, 0x1p1023}) == Doubles{-0x1p1023, -0x1p1022, 0, 0x1p1023});
  CHECK(of({DBL_MAX, DBL_MAX}) == Doubles(4, DBL_MAX));
  CHECK(of({DBL_TRUE_MIN, DBL_TRUE_MIN}) == Doubles(4, DBL_TRUE_MIN));
  CHECK(of({INFINITY, INFINITY}) == Doubles(4, INFINITY));
  CHECK(of({1, INFINITY}) == Doubles{1, INFINITY, INFINITY, INFINITY});
}

TEST_CASE("a quantile has two derivatives in q") {
  const Tensors inputs = {on_device({3, 1, 4, 1.5, 9, 2.6}).view({2, 3}).clone().requires_grad_(),
                          on_device({0.3, 0.8}).requires_grad_()};
  const FunctionOfMany f = [](const Tensors& x) { return square(quantile(x[0], x[1], 1)); };
  CHECK(gradcheck(f, inputs));
  CHECK(gradgradcheck(f, inputs));
}

TEST_CASE("a histogram puts each value in the bin that its edges say") {
  // The second has edges that float32 cannot tell apart, and the third a width that overflows.
  for (const Doubles& range : {Doubles{-0.7, 2.3}, {1e6, 1e6 + 1}, {-3e38, 3e38}}) {
    for (const DType dtype : {float32, float64}) {
      const Tensor edges = histogram(on_device({}, dtype), 37, {.range = range}).bin_edges;
      const Tensor ones_about = on_device({1 - epsilon_of(dtype), 1, 1 + epsilon_of(dtype)}, dtype);
      const Tensor x = cat({outer(ones_about, edges).flatten(),
                            linspace(range[0], range[1], 9000, {float64, test_device()}).to(dtype),
                            on_device({NAN, INFINITY, -INFINITY}, dtype)});
      const Doubles counts = counts_between(edges.to_vector<double>(), x.to_vector<double>());
      CHECK(histogram(x, 37, {.range = range}).hist.to_vector<double>() == counts);
      CHECK(histogram(x, edges).hist.to_vector<double>() == counts);
      CHECK(histc(x, 37, range[0], range[1]).to_vector<double>() == counts);
    }
  }
  const Tensor widest = on_device({-DBL_MAX, -1, 0, DBL_MAX});
  CHECK(histc(widest, 2).to_vector<double>() == Doubles{2, 2});
}

TEST_CASE("a histogram's density has an area of 1 for any constant, and needs bins of some width") {
  for (const double value : {0.0, 1e6, -1e30, double{FLT_MAX}}) {
    for (const DType dtype : {float32, float64}) {
      const auto [density, edges] =
          histogram(on_device({value, value}, dtype), 99, {.density = true});
      CHECK((density * diff(edges)).sum().item<double>() == doctest::Approx(1));
    }
  }
  CHECK_THROWS_WITH_AS(histogram(on_device({1e6, 1e6 + 1}, float32), 99, {.density = true}),
                       doctest::Contains("use fewer bins"), Error);
}

TEST_CASE("a histogram's sums do not stall") {
  const Tensor weight = on_device({0x1p24, 1, 1, 1, 1}, float32);
  CHECK(histogram(zeros_like(weight), 1, {.weight = weight}).hist.item<double>() == 0x1p24 + 4);
  CHECK(histc(zeros({2049}, {float16, test_device()}), 1).item<double>() == 2049);
}

TEST_CASE("a histogram has two derivatives in its weights") {
  const Tensor x = on_device({0.1, 0.9, 0.3, 7, 0.35});
  const Tensors weights = {on_device({1, 2, 3, 4, 5}).requires_grad_()};
  const FunctionOfMany f = [&](const Tensors& w) {
    return histogram(x, 3, {.range = {0, 1}, .weight = w[0], .density = true}).hist;
  };
  CHECK(gradcheck(f, weights));
  CHECK(gradgradcheck(f, weights));
}

TEST_CASE("the statistics refuse complex numbers by name") {
  const Tensor x = on_device({0.25, 0.5}), z = x.to(complex128);
  const std::pair<std::string, std::function<void()>> calls[] = {
      {"quantile", [&] { quantile(z, 0.5); }},
      {"nanquantile", [&] { nanquantile(x, z); }},
      {"histogram", [&] { histogram(x, z); }},
      {"histogram", [&] { histogram(x, 2, {.weight = z}); }},
      {"histc", [&] { histc(z); }},
      {"cummin", [&] { cummin(z, 0); }},
      {"logcumsumexp", [&] { logcumsumexp(z, 0); }},
      {"erfinv", [&] { erfinv(z); }},
      {"polygamma", [&] { polygamma(2, z); }},
      {"logit", [&] { logit(z); }},
      {"xlogy", [&] { xlogy(x, z); }}};
  for (const auto& each : calls) {
    CHECK_THROWS_WITH_AS(each.second(), doctest::Contains((each.first + ": ").c_str()), Error);
  }
}

TEST_CASE("a histogram refuses edges that are out of order") {
  const Tensor x = on_device({1, 2});
  CHECK_THROWS_AS(histogram(x, on_device({0, 2, 1})), Error);
  CHECK_THROWS_AS(histogram(x, on_device({NAN, 2})), Error);
  CHECK_THROWS_AS(histogram(x, x, {.range = {0, 1}}), Error);
}
