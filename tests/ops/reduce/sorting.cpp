#include <doctest/doctest.h>
#include <spool/spool.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "tests/support/op_table.h"

using namespace spool;
using namespace spool::test;
using detail::format_message;
using doctest::Contains;

namespace {

using Ints = std::vector<int>;

bool is_below(double a, double b) { return std::isnan(b) ? !std::isnan(a) : a < b; }

Line positions_in_order(const Line& x, bool descending) {
  Line positions(x.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::stable_sort(positions.begin(), positions.end(), [&](size_t a, size_t b) {
    return descending ? is_below(x[b], x[a]) : is_below(x[a], x[b]);
  });
  return positions;
}

Line values_in_order(const Line& x, bool descending) {
  Line values = positions_in_order(x, descending);
  for (double& each : values) each = x[static_cast<size_t>(each)];
  return values;
}

Tensor on_device(const detail::Literal& values) {
  return tensor(values, {.device = test_device()});
}

}  // namespace

OP_ROWS("sort and argsort") {
  for (const bool descending : {false, true}) {
    const int64_t dim = descending ? 0 : -1;
    check_row({.op = [=](const Tensors& x) { return x[0].sort(dim, descending).values; },
               .reference =
                   [=](const Arrays& x) {
                     return map_lines(x[0], dim, [=](const Line& line) {
                       return values_in_order(line, descending);
                     });
                   },
               .samples = {{{1}}, {{3, 4, 2}}, {{0, 2}}, {{150}}},
               .special_values = true,
               .ulps = 0});
    check_row({.op = [=](const Tensors& x) { return x[0].argsort(dim, descending); },
               .reference =
                   [=](const Arrays& x) {
                     return map_lines(x[0], dim, [=](const Line& line) {
                       return positions_in_order(line, descending);
                     });
                   },
               .samples = {{{1}}, {{3, 4, 2}}, {{0, 2}}, {{150}}},
               .large = {{{4099}}, {{33, 70}}},
               .result = always_int64,
               .inputs = {{.low = -3000, .high = 3000}},
               .special_values = true,
               .derivatives = 0});
  }
}

TEST_CASE("sort keeps equal elements in order, and takes the two zeros as equal") {
  CHECK(on_device({0.0, -0.0, 0.0, -1.0}).argsort().to_vector<int>() == Ints{3, 0, 1, 2});
  CHECK(on_device({1, 2, 1, 2}).argsort(0, true).to_vector<int>() == Ints{1, 3, 0, 2});
  CHECK(on_device({INT64_MAX, INT64_MIN, INT64_MAX - 1}).argsort().to_vector<int>() ==
        Ints{1, 2, 0});
}

OP_ROWS("topk") {
  for (const bool largest : {true, false}) {
    const auto first_three = [=](Line (*order)(const Line&, bool)) {
      return [=](const Arrays& x) {
        return map_lines(x[0], 0, [&](const Line& line) {
          const Line all = order(line, largest);
          return Line(all.begin(), all.begin() + 3);
        });
      };
    };
    const std::vector<Sample> samples = {{{3}}, {{5, 2}}, {{301}}};
    check_row({.op =
                   [=](const Tensors& x) {
                     return x[0].topk(3, {0, largest}).values;
                   },
               .reference = first_three(values_in_order),
               .samples = samples,
               .ulps = 0});
    check_row({.op =
                   [=](const Tensors& x) {
                     return x[0].topk(3, {0, largest}).indices;
                   },
               .reference = first_three(positions_in_order),
               .samples = samples,
               .result = always_int64,
               .special_values = true,
               .derivatives = 0});
  }
  CHECK(ones({2, 3}).topk(0).values.shape() == Shape{2, 0});
  CHECK_THROWS_WITH_AS(ones({2, 3}).topk(4), Contains("topk: k is 4"), Error);
}

OP_ROWS("sort and topk along a random axis") {
  const auto draw = [](Sampler& sampler) -> Row {
    const Shape shape = sampler.shape(sampler.integer(1, 3), sampler.elements() / 4 + 1);
    const int64_t dim = sampler.integer(0, shape.size() - 1);
    const bool sorts = sampler.chance(0.5);
    const int64_t k = sorts ? shape[dim] : sampler.size(1, shape[dim]);
    const bool descending = sampler.chance(0.5);
    const bool indices = sampler.chance(0.5);
    const auto first_k = [=](const Line& line) {
      Line all = (indices ? positions_in_order : values_in_order)(line, descending);
      all.resize(k);
      return all;
    };
    return {.op =
                [=](const Tensors& x) {
                  const auto both =
                      sorts ? sort(x[0], dim, descending) : topk(x[0], k, {dim, descending});
                  return indices ? both.indices : both.values;
                },
            .reference = [=](const Arrays& x) { return map_lines(x[0], dim, first_k); },
            .samples = {{shape}},
            .result = indices ? always_int64 : same_dtype,
            .inputs = {sampler.chance(0.5) ? Input{-3000, 3000} : Input{}},
            .special_values = true,
            .ulps = 0,
            .options = format_message("{}, k {}, dim {}, descending {}, indices {}",
                                      sorts ? "sort" : "topk", k, dim, descending, indices)};
  };
  check_drawn_rows(draw, 2);
}

TEST_CASE("sorting and selection agree with a stable sort, with few ties or many") {
  const int threads = get_num_threads();
  set_num_threads(3);
  for (const int64_t length : {33, 300, 5001, 100003}) {
    for (const DType dtype : {float32, float64, bfloat16, int64, int8}) {
      for (const double spread : {0.0, 2.0, 100.0}) {
        INFO(length, " ", dtype, " within ", spread);
        Random random(length);
        Array values = generate(length, [&](const Shape&) {
          const double value = random.uniform(-spread, spread);
          return stored_as(dtype, spread == 2 ? std::round(value) : value);
        });
        values.dtype = dtype;
        const Tensor x = to_tensor(values);
        const Line order = positions_in_order(values.values, false);
        CHECK(x.argsort().to_vector<double>() == order);
        CHECK(x.median(0).indices.item<double>() == order[(length - 1) / 2]);
        for (const int64_t k : {int64_t{1}, int64_t{7}, length / 2}) {
          CHECK(x.topk(k, {0, false}).indices.to_vector<double>() ==
                Line(order.begin(), order.begin() + k));
        }
      }
    }
  }
  set_num_threads(threads);
}

TEST_CASE("bincount of a long strided vector") {
  const Tensor x = (arange(140000, {int32, test_device()}) % 14).reshape({-1, 2}).select(1, 1);
  const Tensor counts = on_device({0, 10000}).repeat({7});
  CHECK(equal(bincount(x), counts));
  CHECK(
      equal(bincount(x, x.to(float32)), (counts * arange(14, {int64, test_device()})).to(float32)));
}

OP_ROWS("unique") {
  check_row({.op = [](const Tensors& x) { return unique(x[0]); },
             .reference =
                 [](const Arrays& x) {
                   const std::set<double> distinct(x[0].values.begin(), x[0].values.end());
                   return Array{distinct.size(), Line(distinct.begin(), distinct.end())};
                 },
             .samples = {{{1}}, {{0}}, {{9, 7}}},
             .inputs = {{-99, 99}},
             .ulps = 0,
             .derivatives = 0});
  const Tensor x = on_device({{3, 1, 3}, {7, 3, 1}});
  CHECK(unique(x).to_vector<int>() == Ints{1, 3, 7});
  const auto [values, inverse, counts] = unique_all(x);
  CHECK(values.to_vector<int>() == Ints{1, 3, 7});
  CHECK(equal(inverse, on_device({{1, 0, 1}, {2, 1, 0}})));
  CHECK(counts.to_vector<int>() == Ints{2, 3, 1});
  for (const DType bytes : {uint8, bool_}) {
    const Tensor narrow = on_device({{255, 0, 255}, {7, 255, 0}}).to(bytes).t();
    const UniqueResult counted = unique_all(narrow);
    const UniqueResult sorted = unique_all(narrow.to(int32));
    CHECK(equal(counted.values, sorted.values.to(bytes)));
    CHECK(equal(counted.inverse_indices, sorted.inverse_indices));
    CHECK(equal(counted.counts, sorted.counts));
    CHECK(unique_all(narrow[Slice(0, 0)]).inverse_indices.shape() == Shape{0, 2});
  }
  CHECK(unique(on_device({NAN, 0.0, NAN, -0.0})).numel() == 3);
  CHECK(unique(on_device(5)).shape() == Shape{1});
  CHECK(unique_all(zeros({0, 2})).inverse_indices.shape() == Shape{0, 2});
}

OP_ROWS("searchsorted") {
  for (const bool right : {false, true}) {
    const auto reference = [=](const Arrays& x) {
      return generate(x[1].shape, [&](Shape index) {
        const double value = x[1].at(index);
        int count = 0;
        for (index.back() = 0; index.back() < x[0].size(-1); ++index.back()) {
          count += right ? !is_below(value, x[0].at(index)) : is_below(x[0].at(index), value);
        }
        return count;
      });
    };
    check_row({.op = [=](const Tensors& x) { return searchsorted(x[0], x[1], right); },
               .reference = reference,
               .samples = {{{9}, {2, 7}}, {{3, 4}, {3, 5}}, {{1}, {4}}, {{0}, {2}}, {{2}, {0}}},
               .large = {{{3, 20}, {3, 401}}},
               .result = always_int64,
               .prepare =
                   [](Arrays& x) {
                     x[0].values = map_lines(x[0], -1, [](const Line& line) {
                                     return values_in_order(line, false);
                                   }).values;
                   },
               .derivatives = 0});
  }
  const Tensor bytes = on_device({1, 2, 200}).to(uint8);
  CHECK(searchsorted(bytes, 1.5).item<int>() == 1);
  CHECK(searchsorted(bytes, 300).item<int>() == 3);
  CHECK(searchsorted(on_device({0.1, 0.2}), 0.1, true).item<int>() == 1);
  CHECK_THROWS_WITH_AS(searchsorted(ones({2, 3}), ones({3, 3})), Contains("searchsorted:"), Error);
}

OP_ROWS("bincount") {
  check_row({.op = [](const Tensors& x) { return bincount(x[0], x[1], 20); },
             .reference =
                 [](const Arrays& x) {
                   Array bins = filled(20, 0);
                   for (int64_t i = 0; i < x[0].numel(); ++i)
                     bins.values[static_cast<size_t>(x[0].values[i])] += x[1].values[i];
                   return bins;
                 },
             .samples = {{{1}, {1}}, {{37}, {37}}},
             .dtypes = {float32, float64},
             .inputs = {{0, 19, int64}}});
  const Tensor x = on_device({1, 3, 1});
  CHECK(bincount(x).to_vector<int>() == Ints{0, 2, 0, 1});
  CHECK(bincount(x.to(uint8), {}, 5).to_vector<int>() == Ints{0, 2, 0, 1, 0});
  const Tensor weighted = bincount(x, on_device({0.5, 2.0, 0.25}));
  CHECK(weighted.dtype() == float32);
  CHECK(weighted.to_vector<double>() == std::vector{0.0, 0.75, 0.0, 2.0});
  CHECK(bincount(zeros({0}, {int64}), {}, 2).to_vector<int>() == Ints{0, 0});
  CHECK_THROWS_WITH_AS(bincount(tensor({1, -2})), Contains("bincount: the input holds -2"), Error);
  CHECK_THROWS_WITH_AS(bincount(tensor({1.5})), Contains("vector of integers"), Error);
  CHECK_THROWS_AS(bincount(tensor({INT64_MAX})), Error);
}
