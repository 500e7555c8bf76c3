#include <doctest/doctest.h>
#include <spool/spool.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "tests/ops/reduce/helpers.h"
#include "tests/support/op_table.h"
#include "tests/support/references.h"

using namespace spool;
using namespace spool::test;
using detail::format_message;
using doctest::Contains;

namespace {

using Reduction = std::function<Tensor(const Tensor&, const Dims&, bool)>;
using Reference = std::function<double(const Line&)>;

constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

#define REDUCTION(name) \
  [](const Tensor& x, const Dims& dims, bool keepdim) { return name(x, dims, keepdim); }

// Rounding follows the size of the partial sums, which may be far above that of the result.
const Row sums = {.result = integers_to_int64, .special_values = true, .magnitude = 16};

/// Rows over random axes of random shapes, with the rest as in `row`.
void check_drawn_reduction(const Reduction& op, const Reference& reference, Row row) {
  check_drawn_rows([&](Sampler& sampler) {
    const Shape shape = sampler.shape();
    std::vector<int64_t> dims = sampler.permutation(shape.size());
    dims.resize(sampler.size(1, shape.size()));
    const bool keepdim = sampler.chance(0.5);
    row.op = [=](const Tensors& x) { return op(x[0], dims, keepdim); };
    row.reference = [=](const Arrays& x) { return reduce_over(x[0], dims, keepdim, reference); };
    row.samples = {{shape}};
    row.options = format_message("dims {}, keepdim {}", Dims(dims), keepdim);
    return row;
  });
}

/// The same, and rows for the last axis, the first, and two that are not neighbours.
void check_reduction(const Reduction& op, const Reference& reference, Row row, bool takes_empty) {
  check_drawn_reduction(op, reference, row);
  const auto check = [&](const Dims& dims, bool keepdim, const std::vector<Sample>& samples,
                         const std::vector<Sample>& large) {
    CAPTURE(dims);
    row.op = [&](const Tensors& x) { return op(x[0], dims, keepdim); };
    row.reference = [&](const Arrays& x) { return reduce_over(x[0], dims, keepdim, reference); };
    row.samples = samples;
    if (takes_empty && dims.size() == 1) row.samples.push_back({{0, 2, 0}});
    row.large = large;
    check_row(row);
  };
  check({-1}, false, {{{1}}, {{3, 5}}, {{2, 10}}, {{2, 67}}, {{0, 3}}}, {{{2, 4133}}});
  check({0}, false, {{{2, 3}}, {{19, 11}}, {{3, 0}}}, {{{9, 1031}}});
  check({0, 2}, true, {{{2, 3, 2}}, {{3, 2, 9, 2}}}, {});
}

double total(const Line& x) {
  return static_cast<double>(std::accumulate(x.begin(), x.end(), 0.0L));
}
double average(const Line& x) { return total(x) / static_cast<double>(x.size()); }

double total_of(const Line& x, const std::function<double(double)>& term) {
  double sum = 0;
  for (const double each : x) sum += term(each);
  return sum;
}

double variance(const Line& x, double correction) {
  const double mean = average(x);
  return total_of(x, [&](double each) { return (each - mean) * (each - mean); }) /
         std::max(static_cast<double>(x.size()) - correction, 0.0);
}

Line numbers_of(Line x) {
  std::erase_if(x, [](double each) { return std::isnan(each); });
  return x;
}

/// The position of the first NaN, or else of the first largest of `sign` * x.
size_t first_extreme(const Line& x, double sign) {
  size_t best = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    if (std::isnan(x[i])) return i;
    if (sign * x[i] > sign * x[best]) best = i;
  }
  return best;
}

Array noise(const Shape& shape, DType dtype) {
  Random random(7);
  Array x = generate(shape, [&](const Shape&) { return stored_as(dtype, random.uniform(0, 100)); });
  x.dtype = dtype;
  return x;
}

}  // namespace

OP_ROWS("sum and mean") {
  check_reduction(REDUCTION(sum), total, sums, true);
  check_reduction(REDUCTION(mean), average, {.dtypes = floating_dtypes}, true);
  check_row({.op = [](const Tensors& x) { return x[0].sum(); },
             .reference = [](const Arrays& x) { return filled({}, total(x[0].values)); },
             .samples = {{{}}, {{0}}, {{7}}, {{8}}, {{16}}, {{3, 11}}, {{41}}},
             .large = {{{131, 521}}},
             .result = integers_to_int64,
             .magnitude = sums.magnitude,
             .out = [](const Tensor& out, const Tensors& x) { return sum_out(out, x[0]); }});
  check_row({.op = [](const Tensors& x) { return x[0].mean(1); },
             .reference = [](const Arrays& x) { return reduce_over(x[0], 1, false, average); },
             .samples = {{{2, 0}}, {{9, 2, 2}}},
             .dtypes = floating_dtypes,
             .out = [](const Tensor& out, const Tensors& x) { return mean_out(out, x[0], 1); }});
}

OP_ROWS("prod") {
  const auto product = [](const Line& x) {
    return std::accumulate(x.begin(), x.end(), 1.0, std::multiplies());
  };
  check_row({.op =
                 [](const Tensors& x) {
                   return prod(x[0], {0, -1});
                 },
             .reference =
                 [&](const Arrays& x) {
                   return reduce_over(x[0], {0, -1}, false, product);
                 },
             .samples = {{{1, 1}}, {{2, 3, 3}}, {{0, 2, 3}}},
             .result = integers_to_int64,
             .special_values = true,
             .resizable = false});
  check_drawn_reduction(REDUCTION(prod), product,
                        {.dtypes = floating_dtypes, .prepare = bring_near_one});
  CHECK(gradient({2, 0, 5}, [](const Tensor& x) { return x.prod(); }) == Doubles{0, 10, 0});
  CHECK(gradient({0, 0, 5}, [](const Tensor& x) { return x.prod(); }) == Doubles{0, 0, 0});
}

OP_ROWS("amax, amin, argmax and argmin") {
  const Row values = {.special_values = true, .ulps = 0};
  const Row positions = {.result = always_int64, .special_values = true, .derivatives = 0};
  check_reduction(
      REDUCTION(amax), [](const Line& x) { return x[first_extreme(x, 1)]; }, values, false);
  check_reduction(
      REDUCTION(amin), [](const Line& x) { return x[first_extreme(x, -1)]; }, values, false);
  check_reduction(
      REDUCTION(argmax), [](const Line& x) { return first_extreme(x, 1); }, positions, false);
  check_reduction(
      REDUCTION(argmin), [](const Line& x) { return first_extreme(x, -1); }, positions, false);

  const Tensor x = tensor({{4, 9}, {9, -1}}, {.device = test_device()});
  CHECK(amax_out(empty_like(x[0]), x, 0).to_vector<int>() == std::vector{9, 9});
  CHECK(amin_out(empty_like(x[0][0]), x).item<int>() == -1);
  CHECK(argmax_out(empty_like(x[0]), x, 1).to_vector<int>() == std::vector{1, 0});
  CHECK(full({40}, -inf, {.device = test_device()}).argmax().item<int>() == 0);
}

TEST_CASE("ties share the gradient of amax, and max along an axis picks the first") {
  CHECK(gradient({4, 1, 4}, [](const Tensor& x) { return x.amax(0); }) == Doubles{0.5, 0, 0.5});
  CHECK(gradient({1, 4, 1}, [](const Tensor& x) { return x.min(); }) == Doubles{0.5, 0, 0.5});
  CHECK(gradient({1, not_a_number}, [](const Tensor& x) { return x.max(); }) == Doubles{0, 1});
  CHECK(gradient({4, 1, 4}, [](const Tensor& x) { return x.max(0).values; }) == Doubles{1, 0, 0});
  CHECK(gradient({2, 9, 2}, [](const Tensor& x) { return x.median(); }) == Doubles{0.5, 0, 0.5});
  const auto [values, indices] = tensor({{3, 1, 1}, {0, 5, 2}}).min(1, true);
  CHECK(equal(values, tensor({{1}, {0}})));
  CHECK(equal(indices, tensor({{1}, {0}})));
}

OP_ROWS("max and min along a random axis") {
  check_drawn_rows([](Sampler& sampler) -> Row {
    const Shape shape = sampler.shape();
    const int64_t dim = sampler.dim(shape.size());
    const bool largest = sampler.chance(0.5);
    const auto extreme = [=](const Line& x) { return x[first_extreme(x, largest ? 1 : -1)]; };
    return {
        .op = [=](const Tensors& x) { return (largest ? x[0].max(dim) : x[0].min(dim)).values; },
        .reference = [=](const Arrays& x) { return reduce_over(x[0], dim, false, extreme); },
        .samples = {{shape}},
        .special_values = true,
        .ulps = 0,
        .options = format_message("{}, dim {}", largest ? "max" : "min", dim)};
  });
}

OP_ROWS("median") {
  const auto middle = [](Line x) {
    if (numbers_of(x).size() < x.size()) return not_a_number;
    std::sort(x.begin(), x.end());
    return x[(x.size() - 1) / 2];
  };
  check_row({.op = [](const Tensors& x) { return x[0].median(0).values; },
             .reference = [&](const Arrays& x) { return reduce_over(x[0], 0, false, middle); },
             .samples = {{{1}}, {{4, 3}}, {{101, 2}}, {{2, 0}}},
             .special_values = true,
             .ulps = 0});
  CHECK(tensor({{7, 1}, {3, 9}}).median().item<int>() == 3);
  CHECK(std::isnan(zeros({0}).median().item<double>()));
}

OP_ROWS("all, any and count_nonzero") {
  const auto count = [](const Line& x) {
    return total_of(x, [](double each) { return each != 0; });
  };
  Row row = {.result = always_bool,
             .inputs = {{.low = 0, .high = 1}},
             .special_values = true,
             .derivatives = 0};
  check_reduction(
      REDUCTION(all), [&](const Line& x) { return count(x) == static_cast<double>(x.size()); }, row,
      true);
  check_reduction(
      REDUCTION(any), [&](const Line& x) { return count(x) > 0; }, row, true);
  row.result = always_int64;
  check_reduction(REDUCTION(count_nonzero), count, row, true);
}

OP_ROWS("var and std") {
  const Row row = {.dtypes = floating_dtypes, .special_values = true, .ulps = 64};
  check_reduction(
      [](const Tensor& x, const Dims& dims, bool keepdim) {
        return x.var(dims, {0, keepdim});
      },
      [](const Line& x) { return variance(x, 0); }, row, true);
  check_row({.op = [](const Tensors& x) { return x[0].std(1); },
             .reference =
                 [](const Arrays& x) {
                   return reduce_over(x[0], 1, false, [](const Line& line) {
                     return std::sqrt(variance(line, 1));
                   });
                 },
             .samples = {{{2, 5}}, {{2, 3, 9}}, {{2, 0}}},
             .dtypes = floating_dtypes});
  CHECK(std::isnan(ones({1}).var().item<double>()));
}

TEST_CASE("var is accurate with a large mean and an outlier, and is exactly 0 for a constant") {
  const TensorOptions wide = {float64, test_device()};
  CHECK((arange(4, wide) + 1e15).var().item<double>() == doctest::Approx(5.0 / 3).epsilon(1e-14));
  Tensor spike = zeros({100000}, wide);
  spike[0] = 1e6 / 3;
  CHECK(spike.var().item<double>() == doctest::Approx(1e7 / 9).epsilon(1e-13));
  CHECK(full({1001, 9}, 0.1, wide).std(0).to_vector<double>() == Doubles(9, 0));
  CHECK(gradient({0.1, 0.1, 0.1}, [](const Tensor& x) { return x.std(); }) == Doubles{0, 0, 0});
}

OP_ROWS("norm") {
  for (const double p : {2.0, 1.0, 0.0, 3.5, -1.0, inf, -inf}) {
    CAPTURE(p);
    const auto reference = [p](Line x) {
      for (double& each : x) each = std::abs(each);
      if (std::isinf(p)) return x[first_extreme(x, p > 0 ? 1 : -1)];
      if (p == 0) return total_of(x, [](double each) { return each != 0; });
      return std::pow(total_of(x, [p](double each) { return std::pow(each, p); }), 1 / p);
    };
    check_row({.op = [p](const Tensors& x) { return x[0].norm(p, 1); },
               .reference = [&](const Arrays& x) { return reduce_over(x[0], 1, false, reference); },
               .samples = {{{2, 11}}, {{2, 3, 9}}},
               .dtypes = floating_dtypes,
               .inputs = {{.nonzero = true}}});
    if (p == 1 || p == 2) {
      check_drawn_reduction(
          [p](const Tensor& x, const Dims& dims, bool keepdim) { return x.norm(p, dims, keepdim); },
          reference, {.dtypes = floating_dtypes});
    }
    CHECK(gradient({0, 0}, [p](const Tensor& x) { return x.norm(p); }) == Doubles{0, 0});
  }
  CHECK(tensor({3e30, 4e30}).norm().item<double>() == doctest::Approx(5e30));
}

OP_ROWS("logsumexp") {
  const auto reference = [](const Line& x) {
    return std::log(total_of(x, [](double each) { return std::exp(each); }));
  };
  check_reduction(REDUCTION(logsumexp), reference,
                  {.result = integers_to_float32, .special_values = true}, true);
  CHECK(tensor({1000.0, 1000.0}).logsumexp().item<double>() ==
        doctest::Approx(1000.6931).epsilon(1e-7));
  CHECK(tensor({-inf, 1.0}).logsumexp().item<double>() == 1);
  CHECK(gradient({-inf, 1}, [](const Tensor& x) { return x.logsumexp(); }) == Doubles{0, 1});
}

OP_ROWS("nansum and nanmean") {
  check_reduction(
      REDUCTION(nansum), [](const Line& x) { return total(numbers_of(x)); }, sums, true);
  check_reduction(
      REDUCTION(nanmean), [](const Line& x) { return average(numbers_of(x)); },
      {.dtypes = floating_dtypes, .special_values = true}, true);
  CHECK(gradient({1, not_a_number, 3}, [](const Tensor& x) { return x.nanmean(); }) ==
        Doubles{0.5, 0, 0.5});
}

TEST_CASE("reductions give the right values, and the same bits, at any thread count") {
  const int threads = get_num_threads();
  for (const Shape& shape : {Shape{70001, 1}, Shape{7001, 10}, Shape{257, 263}, Shape{3, 23003}}) {
    for (const DType dtype : {float32, float64, int16}) {
      const Array values = noise(shape, dtype);
      const Tensor x = to_tensor(values);
      for (const int64_t dim : {0, 1}) {
        INFO(shape, " ", dtype, " along ", dim);
        const auto results = [&](int count) {
          set_num_threads(count);
          const Tensor floats = dtype == int16 ? x.to(float32) : x;
          return Tensors{x.sum(dim), x.argmax(dim), floats.var(dim, {0}), x.sum(), x.cumsum(dim)};
        };
        const Tensors one = results(1);
        const Tensors three = results(3);
        for (size_t i = 0; i < one.size(); ++i) CHECK(equal(one[i], three[i]));
        const Reference references[] = {total,
                                        [](const Line& line) { return first_extreme(line, 1); },
                                        [](const Line& line) { return variance(line, 0); }};
        for (size_t i = 0; i < std::size(references); ++i) {
          const Tolerance tolerance = {dtype == float64 ? 1e-12 : 1e-6};
          CHECK(difference(to_array(three[i]), reduce_over(values, dim, false, references[i]),
                           tolerance) == "");
        }
      }
    }
  }
  set_num_threads(threads);
}

TEST_CASE("every dtype reduces through each kind of loop") {
  // Long and short rows, few and many outputs, and more terms than one block takes.
  for (const Shape& shape :
       {Shape{2, 16451}, Shape{1101, 3}, Shape{71, 70}, Shape{99, 13}, Shape{19, 1029}}) {
    for (const DType dtype : all_dtypes) {
      Random random(3);
      Array values = generate(shape, [&](const Shape&) {
        const double value = std::round(random.uniform(-99, 99));
        return dtype == bool_ ? value > 90 : dtype == uint8 ? value + 99 : value;
      });
      values.dtype = dtype;
      const Tensor packed = to_tensor(values);
      const Tensor gaps = stack({packed, packed}, -1).select(-1, 0);
      for (const int64_t dim : {0, 1}) {
        const auto check = [&](const auto& op, const Reference& reference) {
          INFO(shape, " ", dtype, " along ", dim);
          Array expected = reduce_over(values, dim, false, reference);
          for (const Tensor& x : {packed, gaps}) {
            const Tensor y = op(x, dim, false);
            for (double& value : expected.values) value = stored_as(y.dtype(), value);
            CHECK(y.to_vector<double>() == expected.values);
          }
        };
        check(REDUCTION(sum), total);
        check(REDUCTION(amax), [](const Line& x) { return x[first_extreme(x, 1)]; });
        check(REDUCTION(amin), [](const Line& x) { return x[first_extreme(x, -1)]; });
        check(REDUCTION(argmax), [](const Line& x) { return first_extreme(x, 1); });
        check(REDUCTION(argmin), [](const Line& x) { return first_extreme(x, -1); });
        check(REDUCTION(count_nonzero),
              [](const Line& x) { return total_of(x, [](double each) { return each != 0; }); });
      }
    }
  }
}

TEST_CASE("a broadcast tensor reduces and sorts as its copy does") {
  const Tensor few = (arange(70.0, {.device = test_device()}) * 37 % 11 - 3).reshape({1, 70});
  const Tensor x = few.expand({98, 70});
  const Tensor copy = x.contiguous();
  for (const int64_t dim : {0, 1}) {
    const auto results = [dim](const Tensor& each) {
      return Tensors{each.sum(dim),
                     each.mean(dim),
                     each.var(dim),
                     each.norm(1, dim),
                     each.norm(2, dim),
                     each.amin(dim),
                     each.argmax(dim),
                     each.sum(),
                     each.to(float64).nansum(dim),
                     each.count_nonzero(dim),
                     each.sort(dim, true).values,
                     each.argsort(dim),
                     each.topk(3, {dim}).indices,
                     each.median(dim).indices};
    };
    const Tensors actual = results(x), expected = results(copy);
    for (size_t i = 0; i < actual.size(); ++i) {
      INFO("result ", i, " along ", dim);
      CHECK(equal(actual[i], expected[i]));
      CHECK(actual[i].is_contiguous());
    }
  }
}

TEST_CASE("reductions count past 2^31 elements") {
  // Overlapping windows give that many elements in little memory, and only the last one is set.
  constexpr int64_t length = 65536;
  Tensor line = zeros({length + length / 2}, {uint8, test_device()});
  line[-1] = 1;
  const Tensor x = line.unfold(0, length, 1);
  REQUIRE(x.numel() > INT32_MAX);
  CHECK(x.sum().item<int64_t>() == 1);
  CHECK(x.argmax().item<int64_t>() == x.numel() - 1);
}

TEST_CASE("reductions of empty tensors, of no axes and of a view with gaps") {
  const Tensor nothing = zeros({0, 3}, {.device = test_device()});
  CHECK(nothing.sum(0).to_vector<double>() == Doubles{0, 0, 0});
  CHECK(nothing.mean(0).isnan().to_vector<bool>() == std::vector{true, true, true});
  CHECK_THROWS_WITH_AS(nothing.max(0), Contains("max: axes [0] of shape [0, 3]"), Error);
  CHECK_THROWS_WITH_AS(nothing.argmin(), Contains("argmin"), Error);

  const Tensor x = arange(10.0, {.device = test_device()}).reshape({2, 5});
  CHECK(equal(x.sum({}), x));
  CHECK(x.t()[Slice(1, 4)].sum(0).to_vector<double>() == Doubles{6, 21});
}

TEST_CASE("reductions refuse bad arguments") {
  const Tensor x = ones({2, 3});
  CHECK_THROWS_WITH_AS(x.sum(2), Contains("sum:"), Error);
  CHECK_THROWS_WITH_AS(x.sum({1, -1}), Contains("sum:"), Error);
  CHECK_THROWS_WITH_AS(x.sum().sum(0), Contains("sum:"), Error);
  CHECK_THROWS_WITH_AS(x.to(int64).mean(), Contains("mean:"), Error);
  CHECK_THROWS_WITH_AS(x.to(int64).var(), Contains("var:"), Error);
  CHECK_THROWS_WITH_AS(sum_out(ones({2}), x, 0), Contains("sum_out:"), Error);
  CHECK_THROWS_WITH_AS(diff(x, -1), Contains("diff: n is -1"), Error);
}
