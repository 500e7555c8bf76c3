#include <doctest/doctest.h>
#include <spool/spool.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tests/ops/elementwise/special_references.h"
#include "tests/ops/table/ranges.h"
#include "tests/support/op_table.h"

using namespace spool;
using namespace spool::test;

namespace {

// 67 elements are some whole vectors and a tail, at every width.
const std::vector<Sample> one_operand = {{{}}, {{1}}, {{2, 0}}, {{67}}, {{2, 3, 4}}};
const std::vector<Sample> one_large_operand = {{{1025}}, {{131, 257}}};
const std::vector<Sample> two_operands = {{{}, {}},     {{67}, {67}},        {{2, 0}, {1}},
                                          {{3, 4}, {}}, {{2, 3, 4}, {3, 1}}, {{3, 1}, {2, 1, 4}}};
const std::vector<Sample> two_large_operands = {{{1025}, {1025}}, {{131, 257}, {257}}};
const std::vector<Sample> three_operands = {
    {{}, {}, {}}, {{19}, {19}, {19}}, {{0}, {1}, {0}}, {{2, 3, 4}, {3, 1}, {4}}};
const std::vector<Sample> three_large_operands = {{{131, 257}, {131, 257}, {257}}};

constexpr Input mask = {.dtype = bool_};

/// The table's part of a row whose op maps each element by itself. The rest follows from the name.
struct Traits {
  DTypes dtypes = all_dtypes;
  DType (*result)(DType) = integers_to_float32;
  std::vector<Input> inputs = {};
  double ulps = 4;
  /// Relative accuracy holds for results above this.
  double magnitude = 1e-30;
};

Traits exact(DTypes dtypes = all_dtypes, DType (*result)(DType) = same_dtype) {
  return {.dtypes = std::move(dtypes), .result = result, .ulps = 0};
}

Traits over(const std::vector<table::Range>& ranges, Traits traits = {}) {
  for (const auto [low, high, nonzero] : ranges)
    traits.inputs.push_back({.low = low, .high = high, .nonzero = nonzero});
  return traits;
}

Row elementwise_row(std::function<double(const double*)> formula, const Traits& traits) {
  return {.reference = [=](const Arrays& x) { return map_elements(x, formula); },
          .samples = one_operand,
          .large = one_large_operand,
          .dtypes = traits.dtypes,
          .result = traits.result,
          .inputs = traits.inputs,
          .special_values = true,
          .ulps = traits.ulps,
          .magnitude = traits.magnitude};
}

/// The same row over all of float32's range, where a polynomial that lacks a guard goes wrong.
void check_whole_range(Row row, size_t operands) {
  if (row.dtypes == integer_dtypes || row.dtypes == integer_and_bool_dtypes) return;
  row.samples = {};
  row.large = {Sample(operands, {4000})};
  row.dtypes = {float32, float64};
  row.prepare = [](Arrays& inputs) {
    Random random(2);
    for (Array& x : inputs) {
      for (double& value : x.values) {
        const int64_t kind = random.integer(0, 2);
        const double size = kind == 0 ? std::exp2(random.uniform(-149, 128))
                            : kind == 1
                                ? random.uniform(0, 110)
                                : 1 + random.uniform(-1, 1) * std::exp2(-random.uniform(0, 24));
        value = random.integer(0, 1) == 0 ? size : -size;
      }
    }
  };
  row.special_values = false;
  row.in_place = {};
  row.out = {};
  row.derivatives = 0;
  check_row(row);
}

struct UnaryForms {
  Tensor (*op)(Tensor);
  Tensor (*in_place)(const Tensor&) = nullptr;
  Tensor (*out)(const Tensor&, const Tensor&) = nullptr;
};

void check_unary(UnaryForms forms, double (*formula)(double), const Traits& traits = {}) {
  Row row = elementwise_row([=](const double* x) { return formula(x[0]); }, traits);
  row.op = [=](Tensors x) { return forms.op(std::move(x[0])); };
  if (forms.in_place) row.in_place = [=](const Tensors& x) { return forms.in_place(x[0]); };
  if (forms.out)
    row.out = [=](const Tensor& out, const Tensors& x) { return forms.out(out, x[0]); };
  check_row(row);
  check_whole_range(row, 1);
}

struct BinaryForms {
  Tensor (*op)(Operand, Operand);
  Tensor (*in_place)(const Tensor&, const Operand&);
  Tensor (*out)(const Tensor&, const Operand&, const Operand&);
};

/// Three rows: two tensors, and a number on either side.
void check_binary(BinaryForms forms, double (*formula)(double, double), Traits traits = {}) {
  traits.inputs.resize(2);
  Row row = elementwise_row([=](const double* x) { return formula(x[0], x[1]); }, traits);
  row.op = [=](Tensors x) { return forms.op(std::move(x[0]), std::move(x[1])); };
  row.in_place = [=](const Tensors& x) { return forms.in_place(x[0], x[1]); };
  row.out = [=](const Tensor& out, const Tensors& x) { return forms.out(out, x[0], x[1]); };
  row.samples = two_operands;
  row.large = two_large_operands;
  check_row(row);
  check_whole_range(row, 2);

  std::erase(traits.dtypes, bool_);
  row = elementwise_row([=](const double* x) { return formula(x[0], 2); }, traits);
  row.op = [=](Tensors x) { return forms.op(std::move(x[0]), 2); };
  row.in_place = [=](const Tensors& x) { return forms.in_place(x[0], 2); };
  row.samples = {{{}}, {{3, 23}}};
  row.large = {};
  check_row(row);

  row.reference = elementwise_row([=](const double* x) { return formula(3, x[0]); }, {}).reference;
  row.op = [=](Tensors x) { return forms.op(3, std::move(x[0])); };
  row.in_place = {};
  row.inputs = {traits.inputs[1]};
  check_row(row);
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double larger(double a, double b) { return std::isnan(a) || a > b ? a : b; }
double smaller(double a, double b) { return std::isnan(a) || a < b ? a : b; }
int64_t bits(double x) { return static_cast<int64_t>(x); }

double python_modulo(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double python_floor_division(double a, double b) {
  if (b == 0) return a / b;
  const double rest = std::fmod(a, b);
  return std::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
}

double log_of_sum(double a, double b) {
  if (std::isinf(a) && a == b) return a;
  return larger(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

}  // namespace

#define UNARY(name, range, formula, ...)                                                \
  OP_ROWS(#name) {                                                                      \
    check_unary(                                                                        \
        {spool::name, name##_, name##_out}, [](double x) -> double { return formula; }, \
        over({table::range} __VA_OPT__(, ) __VA_ARGS__));                               \
  }
#define BINARY(name, left, right, formula, ...)                                                   \
  OP_ROWS(#name) {                                                                                \
    check_binary(                                                                                 \
        {spool::name, name##_, name##_out}, [](double a, double b) -> double { return formula; }, \
        over({table::left, table::right} __VA_OPT__(, ) __VA_ARGS__));                            \
  }
#include "tests/ops/table/pointwise.inc"

TEST_CASE("the gradient of fmod counts the divisors that its result took away") {
  // In float32 0.1 is a little more than a tenth, but 1 / 0.1 rounds to 10.
  const Tensor divisor = tensor({0.1, -0.1}, {.device = test_device(), .requires_grad = true});
  fmod(1, divisor).sum().backward();
  CHECK(divisor.grad().to_vector<int>() == std::vector{-9, 9});
}

OP_ROWS("gelu") {
  const Traits traits = {.dtypes = floating_dtypes, .ulps = 8, .magnitude = 1};
  const auto check_form = [&](GeluApproximation approximation, double (*gate)(double)) {
    Row row = elementwise_row([=](const double* x) { return x[0] * (1 + gate(x[0])) / 2; }, traits);
    row.op = [=](Tensors x) { return gelu(std::move(x[0]), approximation); };
    check_row(row);
    check_whole_range(row, 1);
  };
  check_form(GeluApproximation::none, [](double x) { return std::erf(x / std::numbers::sqrt2); });
  check_form(GeluApproximation::tanh, [](double x) {
    return std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
  });
}

OP_ROWS("leaky_relu") {
  check_unary({[](Tensor x) { return leaky_relu(std::move(x), 0.2); }},
              [](double x) { return x > 0 ? x : 0.2 * x; }, {.dtypes = floating_dtypes});
}

OP_ROWS("elu") {
  check_unary({[](Tensor x) { return elu(std::move(x), 1.5); }},
              [](double x) { return x > 0 ? x : 1.5 * std::expm1(x); },
              {.dtypes = floating_dtypes});
}

OP_ROWS("softplus") {
  check_unary({[](Tensor x) { return softplus(std::move(x), 2, 4); }},
              [](double x) { return 2 * x > 4 ? x : std::log1p(std::exp(2 * x)) / 2; },
              {.dtypes = floating_dtypes});
}

OP_ROWS("nan_to_num") {
  check_unary(
      {[](Tensor x) {
        return nan_to_num(std::move(x), {7, 8, -9});
      }},
      [](double x) { return std::isnan(x)   ? 7
                            : std::isinf(x) ? (x > 0 ? 8 : -9)
                                            : x; }, exact());
}

OP_ROWS("clamp") {
  check_unary(
      {[](Tensor x) { return clamp(std::move(x), 1, 2); },
       [](const Tensor& x) { return clamp_(x, 1, 2); }},
      [](double x) { return smaller(larger(x, 1), 2); }, exact(numeric_dtypes));
  check_unary(
      {[](Tensor x) { return clamp_max(std::move(x), 2); }}, [](double x) { return smaller(x, 2); },
      exact(numeric_dtypes));
  Row row = elementwise_row([](const double* x) { return smaller(larger(x[0], x[1]), x[2]); },
                            exact(numeric_dtypes));
  row.op = [](Tensors x) { return clamp(std::move(x[0]), x[1], x[2]); };
  row.in_place = [](const Tensors& x) { return clamp_(x[0], x[1], x[2]); };
  row.samples = three_operands;
  row.large = three_large_operands;
  check_row(row);
}

OP_ROWS("lerp") {
  check_row(
      {.op = [](Tensors x) { return lerp(std::move(x[0]), std::move(x[1]), std::move(x[2])); },
       .reference =
           [](const Arrays& x) {
             return map_elements(x, [](const double* v) { return v[0] + v[2] * (v[1] - v[0]); });
           },
       .samples = three_operands,
       .large = three_large_operands,
       .dtypes = floating_dtypes,
       .inputs = {{}, {}, {-0.5, 1.5}},
       .in_place = [](const Tensors& x) { return lerp_(x[0], x[1], x[2]); }});
}

OP_ROWS("where") {
  check_row({.op = [](Tensors x) { return where(x[2], std::move(x[0]), std::move(x[1])); },
             .reference =
                 [](const Arrays& x) {
                   return map_elements(x, [](const double* v) { return v[2] != 0 ? v[0] : v[1]; });
                 },
             .samples = three_operands,
             .large = three_large_operands,
             .inputs = {{}, {}, mask},
             .special_values = true,
             .ulps = 0,
             .out = [](const Tensor& out,
                       const Tensors& x) { return where_out(out, x[2], x[0], x[1]); }});
}

OP_ROWS("masked_fill") {
  check_row({.op = [](const Tensors& x) { return masked_fill(x[0], x[1], x[2]); },
             .reference =
                 [](const Arrays& x) {
                   return map_elements(x, [](const double* v) { return v[1] != 0 ? v[2] : v[0]; });
                 },
             .samples = {{{}, {}, {}}, {{67}, {67}, {}}, {{2, 3, 4}, {3, 1}, {}}, {{0}, {0}, {}}},
             .large = {{{131, 257}, {257}, {}}},
             .inputs = {{}, mask},
             .special_values = true,
             .ulps = 0,
             .in_place = [](const Tensors& x) { return masked_fill_(x[0], x[1], x[2]); }});
}

OP_ROWS("isclose") {
  Row row = elementwise_row(
      [](const double* x) {
        return x[0] == x[1] ||
               (std::isfinite(x[0] - x[1]) && std::abs(x[0] - x[1]) <= 0.5 + 0.25 * std::abs(x[1]));
      },
      exact({uint8, int32, int64, float32, float64}, always_bool));
  row.op = [](const Tensors& x) { return isclose(x[0], x[1], {.rtol = 0.25, .atol = 0.5}); };
  row.samples = two_operands;
  row.large = {};
  check_row(row);
}

OP_ROWS("operands that broadcast at random") {
  const auto draw = [](Sampler& sampler) {
    const Shape shape = sampler.shape(sampler.integer(1, 5));
    const bool chooses = sampler.chance(0.25);
    Row row = elementwise_row(
        [=](const double* x) { return !chooses    ? x[0] * x[1]
                                      : x[2] != 0 ? x[0]
                                                  : x[1]; }, exact());
    row.op = [=](Tensors x) {
      return chooses ? where(x[2], std::move(x[0]), std::move(x[1]))
                     : std::move(x[0]) * std::move(x[1]);
    };
    Sample sample(chooses ? 3 : 2);
    for (Shape& each : sample) each = sampler.chance(0.4) ? shape : sampler.broadcast_from(shape);
    row.samples = {sample};
    row.inputs = {{}, {}, mask};
    row.options = chooses ? "where" : "mul";
    return row;
  };
  check_drawn_rows(draw, 4);
}

OP_ROWS("flat operands larger than the cache") {
  check_drawn_rows([](Sampler& sampler) {
    Row row =
        elementwise_row([](const double* x) { return x[0] - x[1]; }, exact({float32, float64}));
    row.op = [](const Tensors& x) { return x[0] - x[1]; };
    // In a soak the three pass the 40 MiB from which stores bypass the cache.
    const int64_t least = std::min<int64_t>(sampler.most_elements() * 7 / 2, 3'500'000);
    row.samples = {Sample(2, least + sampler.integer(0, 999))};
    row.derivatives = 0;
    return row;
  });
}

OP_ROWS("operands of two dtypes promote") {
  for (const DType other : all_dtypes) {
    CAPTURE(other);
    check_row({.op = [](Tensors x) { return std::move(x[0]) * std::move(x[1]); },
               .reference =
                   [=](const Arrays& x) {
                     const DType common = promote_types(x[0].dtype, other);
                     return map_elements(x, [=](const double* v) {
                       return stored_as(common, v[0]) * stored_as(common, v[1]);
                     });
                   },
               .samples = {{{3, 23}, {23}}},
               .result = [=](DType dtype) { return promote_types(dtype, other); },
               .inputs = {{}, {.dtype = other}},
               .ulps = 0,
               .derivatives = 0});
  }
}

TEST_CASE("float32 tanh and gelu hold their accuracy across their whole range") {
  const Tensor sizes = exp(linspace(-40, 4, 40001, {float64, test_device()}));
  const Tensor x = cat({sizes, -sizes}).to(float32);
  const Tensor wide = x.to(float64);
  constexpr double ulp = 0x1p-24;
  CHECK(((tanh(x) - tanh(wide)) / tanh(wide)).abs().max().item<double>() < 4 * ulp);
  CHECK(((gelu(x) - gelu(wide)) / wide).abs().max().item<double>() < 4 * ulp);
}

TEST_CASE("float32 exp holds its accuracy from underflow to overflow") {
  const Tensor x = linspace(-110, 92, 40001, {float32, test_device()});
  const Tensor wanted = exp(x.to(float64)).to(float32);
  CHECK(allclose(exp(x), wanted, {.rtol = 4 * 0x1p-24, .atol = 0x1p-149}));
}

TEST_CASE("a result too large for the cache is complete at any alignment") {
  // More threads are taken to have more cache.
  const int threads = get_num_threads();
  set_num_threads(std::min(threads, 8));
  constexpr int64_t count = (1 << 21) + 37;
  const Tensor x = arange(count, {float64, test_device()});
  const Tensor y = x * 2;
  const Tensor wanted = x * 3;
  for (const int64_t start : {0, 1}) {
    const Tensor out = zeros({count + 1}, {float64, test_device()});
    add_out(out.narrow(0, start, count), x, y);
    CHECK(equal(out.narrow(0, start, count), wanted));
    CHECK(out[start == 0 ? count : 0].item<double>() == 0);
  }
  set_num_threads(threads);
}
