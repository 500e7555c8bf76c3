#include <doctest/doctest.h>
#include <spool/spool.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <utility>

#include "tests/support/op_table.h"
#include "tests/support/peak_memory.h"
#include "tests/support/references.h"
#include "tests/support/thread_count.h"

using namespace spool;
using namespace spool::test;
using doctest::Contains;

namespace {

/// Einstein's sum by brute force, for explicit subscripts without an ellipsis.
Array einstein(const Arrays& x, const std::vector<std::string>& inputs, const std::string& output) {
  std::map<char, int64_t> sizes;
  for (size_t i = 0; i < x.size(); ++i) {
    for (int64_t axis = 0; axis < x[i].ndim(); ++axis) {
      int64_t& size = sizes.try_emplace(inputs[i][axis], 1).first->second;
      if (size == 1) size = x[i].shape[axis];
    }
  }
  std::string letters;
  Shape all;
  for (const auto& [letter, size] : sizes) {
    letters += letter;
    all.push_back(size);
  }
  const auto pick = [&](const std::string& some, const Shape& from) {
    Shape picked;
    for (const char letter : some) picked.push_back(from[letters.find(letter)]);
    return picked;
  };
  Array result = filled(pick(output, all), 0);
  for_each_index(all, [&](const Shape& index) {
    double term = 1;
    for (size_t i = 0; i < x.size(); ++i) term *= x[i].at(pick(inputs[i], index));
    result.at(pick(output, index)) += term;
  });
  return result;
}

Array product_of(const Arrays& x) { return matmul_reference(x[0], x[1]); }

Array transposed(const Array& x) {
  return generate({x.size(1), x.size(0)}, [&](const Shape& i) { return x.at({i[1], i[0]}); });
}

Array plus(const Array& a, const Array& b, double a_scale = 1, double b_scale = 1) {
  return map_elements({a, b}, [=](const double* v) { return a_scale * v[0] + b_scale * v[1]; });
}

/// Whole numbers, whose sums are exact in any order, with no period that a tile could share.
std::vector<double> whole_numbers(int64_t count, Random& random) {
  std::vector<double> values(count);
  for (double& value : values) value = static_cast<double>(random.integer(-4, 4));
  return values;
}

/// Checks a b + bias exactly, in all four orientations, by multiplying both sides by a vector.
void check_product(int64_t m, int64_t n, int64_t k) {
  INFO(m, " by ", k, " times ", k, " by ", n);
  Random random(m * n + k);
  const auto draw = [&](const Shape& shape) {
    return tensor(whole_numbers(shape[0] * shape[1], random), {.device = test_device()})
        .view(shape);
  };
  const Tensor a = draw({m, k});
  const Tensor b = draw({k, n});
  const Tensor bias = draw({1, n})[0];
  const Tensor probe = draw({1, n}) * 2 + 1;
  const Tensor expected = (a * (b * probe).sum(1)).sum(1) + (bias * probe).sum();
  for (const DType dtype : {float32, float64}) {
    for (const int flips : {0, 1, 2, 3}) {
      CAPTURE(dtype);
      CAPTURE(flips);
      const Tensor left = (flips & 1 ? a.t().contiguous().t() : a).to(dtype);
      const Tensor right = (flips & 2 ? b.t().contiguous().t() : b).to(dtype);
      CHECK(equal((addmm(bias.to(dtype), left, right) * probe).sum(1), expected));
    }
  }
  // The large sizes are for the CPU's code paths, and would take minutes on the GPU's emulation.
  if (!test_device().is_cpu() && m * n * k > 100'000) return;
  // The other dtypes round or wrap the exact result once.
  const Tensor exact = addmm(bias, a, b).to(int64);
  for (const DType dtype : {bfloat16, float16, uint8, int8, int16, int32, int64}) {
    const auto narrow = [&](const Tensor& x) { return x.to(int64).to(dtype); };
    for (const int flips : {0, 1, 2, 3}) {
      CAPTURE(dtype);
      CAPTURE(flips);
      const Tensor left = flips & 1 ? narrow(a.t()).contiguous().t() : narrow(a);
      const Tensor right = flips & 2 ? narrow(b.t()).contiguous().t() : narrow(b);
      CHECK(equal(addmm(narrow(bias), left, right), narrow(exact)));
    }
  }
}

/// The m, n and k of a product whose matrices have at most about `elements` each.
Shape draw_sides(Sampler& sampler, int64_t elements) {
  // Which kernel runs depends on which sides are short.
  const int64_t even = std::llround(std::sqrt(elements));
  const int64_t short_sides = sampler.one_of({0, 0, 0, 1, 1, 1, 1, 2});
  const bool is_cube = short_sides == 0 && sampler.chance(0.5);
  const int64_t least = is_cube ? even * 3 / 4 + 1 : std::min<int64_t>(even, 24);
  const auto side = [&](bool is_short) {
    return is_short ? sampler.size(1, std::min<int64_t>(even, 17)) : sampler.size(least, even);
  };
  const int64_t first = side(short_sides > 0);
  const int64_t second = side(short_sides > 1);
  const int64_t room = elements / std::max(first, second) + 1;
  const Shape sides = {first, second, sampler.size(std::max(least, room / 16), room)};
  const std::vector<int64_t> order = sampler.permutation(3);
  return {sides[order[0]], sides[order[1]], sides[order[2]]};
}

Shape matrices(Shape batch, int64_t rows, int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

Row matmul_row(Sampler& sampler) {
  const Shape batch = sampler.shape(sampler.one_of({0, 0, 0, 1, 1, 2}), sampler.size(1, 300));
  const Shape sides = draw_sides(sampler, sampler.elements() / count_of(batch) + 1);
  Sample sample = {matrices(batch, sides[0], sides[2]), matrices(batch, sides[2], sides[1])};
  if (sampler.chance(0.5)) {
    sample = {matrices(sampler.broadcast_from(batch), sides[0], sides[2]),
              matrices(sampler.broadcast_from(batch), sides[2], sides[1])};
  }
  if (sampler.chance(0.1)) sample[sampler.integer(0, 1)] = sides[2];
  return {.op = [](const Tensors& x) { return matmul(x[0], x[1]); },
          .reference = product_of,
          .samples = {sample},
          .dtypes = numeric_dtypes,
          .out = [](const Tensor& out, const Tensors& x) { return matmul_out(out, x[0], x[1]); }};
}

Row linear_row(Sampler& sampler) {
  const Shape sides = draw_sides(sampler, sampler.elements());
  Shape input = sampler.chance(0.7) ? Shape(sides[0]) : sampler.shape(2, sides[0]);
  input.push_back(sides[2]);
  return {.op = [](const Tensors& x) { return linear(x[0], x[1], x[2]); },
          .reference =
              [](const Arrays& x) { return plus(matmul_reference(x[0], transposed(x[1])), x[2]); },
          .samples = {{input, {sides[1], sides[2]}, sides[1]}},
          .dtypes = numeric_dtypes};
}

/// The second gradient of the weight is added to the first inside the product's kernel.
Row shared_weight_row(Sampler& sampler) {
  const Shape sides = draw_sides(sampler, sampler.elements() / 2 + 1);
  const Shape input = {sides[0], sides[2]};
  return {.op = [](const Tensors& x) { return matmul(x[1], x[0]) + matmul(x[2], x[0]); },
          .reference = [](const Arrays& x) { return matmul_reference(plus(x[1], x[2]), x[0]); },
          .samples = {{{sides[2], sides[1]}, input, input}},
          .dtypes = {float32, float64},
          .inputs = {{}, {.differentiable = false}, {.differentiable = false}}};
}

Row einsum_row(Sampler& sampler) {
  const Shape sizes = sampler.shape(sampler.integer(2, 5), sampler.elements() / 8 + 1);
  const auto some_letters = [&](double share) {
    std::string letters;
    for (const int64_t axis : sampler.permutation(sizes.size())) {
      if (sampler.chance(share)) letters += static_cast<char>('a' + axis);
    }
    return letters;
  };
  std::vector<std::string> inputs(sampler.integer(1, 4));
  Sample sample;
  std::string equation;
  for (std::string& letters : inputs) {
    letters = some_letters(0.6);
    equation += (sample.empty() ? "" : ",") + letters;
    Shape& shape = sample.emplace_back();
    for (const char letter : letters) shape.push_back(sizes[letter - 'a']);
  }
  std::string output = some_letters(0.5);
  std::erase_if(output, [&](char letter) { return equation.find(letter) == std::string::npos; });
  equation += "->" + output;
  // Halves are left out, since their intermediate products are rounded.
  return {.op = [=](const Tensors& x) { return einsum(equation, x); },
          .reference = [=](const Arrays& x) { return einstein(x, inputs, output); },
          .samples = {sample},
          .dtypes = {int64, float32, float64},
          .options = equation};
}

}  // namespace

OP_ROWS("matmul") {
  check_row(
      {.op = [](const Tensors& x) { return matmul(x[0], x[1]); },
       .reference = product_of,
       .samples = {{{3, 4}, {4, 5}},
                   {{4}, {4}},
                   {{4}, {4, 3}},
                   {{3, 4}, {4}},
                   {{1, 1}, {1, 1}},
                   {{3, 1}, {1, 2}},
                   {{2, 3, 4}, {4, 2}},
                   {{3, 1, 4}, {4, 2}},
                   {{3, 4}, {2, 4, 2}},
                   {{4}, {2, 4, 3}},
                   {{2, 3, 4}, {4}},
                   {{2, 3, 2}, {2, 2, 3}},
                   {{2, 1, 2, 3}, {3, 3, 2}},
                   {{2, 0}, {0, 3}},
                   {{0, 2}, {2, 3}},
                   {{0, 2, 3}, {3, 2}},
                   {{0}, {0}}},
       .large = {{{13, 35}, {35, 18}}},
       .dtypes = numeric_dtypes,
       .magnitude = 32,
       .out = [](const Tensor& out, const Tensors& x) { return matmul_out(out, x[0], x[1]); }});
}

OP_ROWS("linear") {
  check_row(
      {.op = [](const Tensors& x) { return linear(x[0], x[1], x[2]); },
       .reference =
           [](const Arrays& x) { return plus(matmul_reference(x[0], transposed(x[1])), x[2]); },
       .samples = {{{3, 4}, {5, 4}, {5}},
                   {{4}, {2, 4}, {2}},
                   {{2, 3, 4}, {2, 4}, {2}},
                   {{3, 4}, {1, 4}, {1}},
                   {{3, 2}, {2, 2}, {3, 1}},
                   {{3, 0}, {2, 0}, {2}},
                   {{0, 3}, {2, 3}, {2}}},
       .dtypes = numeric_dtypes,
       .magnitude = 32});
}

OP_ROWS("dot, mv, mm, bmm and outer") {
  const auto row = [](Tensor (*op)(const Tensor&, const Tensor&), const Sample& sample) {
    return Row{.op = [op](const Tensors& x) { return op(x[0], x[1]); },
               .reference = product_of,
               .samples = {sample},
               .dtypes = numeric_dtypes,
               .magnitude = 32};
  };
  check_row(row(dot, {{19}, {19}}));
  check_row(row(mv, {{3, 5}, {5}}));
  check_row(row(mm, {{3, 5}, {5, 2}}));
  check_row(row(bmm, {{2, 3, 4}, {2, 4, 2}}));
  Row pairs = row(outer, {{3}, {4}});
  pairs.reference = [](const Arrays& x) { return einstein(x, {"i", "j"}, "ij"); };
  check_row(pairs);
}

OP_ROWS("addmm") {
  for (const int beta : {0, 1, 2}) {
    const int alpha = beta == 1 ? 1 : 3;
    check_row({.op = [=](const Tensors& x) { return addmm(x[2], x[0], x[1], beta, alpha); },
               .reference = [=](const Arrays& x) { return plus(product_of(x), x[2], alpha, beta); },
               .samples = {{{3, 4}, {4, 2}, {2}}, {{3, 4}, {4, 2}, {3, 2}}, {{2, 0}, {0, 2}, {}}},
               .dtypes = {int32, float32, float64},
               .magnitude = 32});
  }
  CHECK(equal(addmm(full({1}, NAN), ones({1, 2}), ones({2, 1}), 0), tensor({{2.0}})));
}

OP_ROWS("einsum") {
  struct Case {
    const char* equation;
    Sample shapes;
    std::vector<std::string> inputs;
    std::string output;
  };
  const std::vector<Case> cases = {
      {"ij,jk->ik", {{2, 3}, {3, 4}}, {"ij", "jk"}, "ik"},
      {"bhqd, bhkd -> bhqk", {{2, 2, 3, 2}, {2, 2, 2, 2}}, {"bhqd", "bhkd"}, "bhqk"},
      {"kj,jA", {{2, 3}, {3, 4}}, {"kj", "jA"}, "Ak"},
      {"ii", {{3, 3}}, {"ii"}, ""},
      {"ijii->ji", {{2, 3, 2, 2}}, {"ijii"}, "ji"},
      {"ij,kl->li", {{2, 3}, {2, 2}}, {"ij", "kl"}, "li"},
      {"bn,anm,bm->ba", {{2, 3}, {2, 3, 2}, {2, 2}}, {"bn", "anm", "bm"}, "ba"},
      {"...ij,...jk", {{2, 1, 2, 3}, {3, 3, 2}}, {"abij", "bjk"}, "abik"},
      {"i...,i->...", {{3, 2, 2}, {3}}, {"iab", "i"}, "ab"},
      {"i...->i", {{3, 2, 2}}, {"iab"}, "i"},
      {"ij,ij->i", {{2, 1}, {2, 3}}, {"ij", "ij"}, "i"},
      {"ij,jk", {{2, 0}, {0, 3}}, {"ij", "jk"}, "ik"},
      {",i->i", {{}, {3}}, {"", "i"}, "i"}};
  for (const Case& each : cases) {
    CAPTURE(std::string(each.equation));
    check_row({.op = [&](const Tensors& x) { return einsum(each.equation, x); },
               .reference = [&](const Arrays& x) { return einstein(x, each.inputs, each.output); },
               .samples = {each.shapes},
               .dtypes = {int16, float32, float64},
               .magnitude = 64});
  }
}

OP_ROWS("tensordot") {
  check_row({.op = [](const Tensors& x) { return tensordot(x[0], x[1]); },
             .reference =
                 [](const Arrays& x) {
                   return einstein(x, {"ijk", "jkl"}, "il");
                 },
             .samples = {{{2, 3, 2}, {3, 2, 4}}, {{2, 1, 2}, {3, 2, 4}}},
             .dtypes = {int64, float32, float64},
             .magnitude = 32});
  check_row({.op =
                 [](const Tensors& x) {
                   return tensordot(x[0], x[1], {-1, 0}, {0, 2});
                 },
             .reference =
                 [](const Arrays& x) {
                   return einstein(x, {"ijk", "kli"}, "jl");
                 },
             .samples = {{{2, 3, 4}, {4, 2, 2}}},
             .dtypes = {int64, float32, float64},
             .magnitude = 32});
}

OP_ROWS("matmul and linear at random sizes") {
  check_drawn_rows(matmul_row, 10);
  check_drawn_rows(linear_row, 5);
}

OP_ROWS("a weight that two products share") { check_drawn_rows(shared_weight_row, 8); }

OP_ROWS("einsum of random equations") { check_drawn_rows(einsum_row, 3); }

TEST_CASE("matmul is exact on each side of every tile") {
  for (int64_t m = 1; m <= 15; ++m) check_product(m, 5 * m - 4, 3 + 2 * m);
  for (int64_t n = 1; n <= 18; ++n) check_product(19 - n, n, 40 - n % 3 * 8);
  for (const int64_t n : {16, 32, 48, 64, 129}) check_product(7, n, n);
}

TEST_CASE("matmul is exact on every code path") {
  check_product(67, 10, 301);
  check_product(530, 70, 33);
  check_product(1, 300, 270);
  check_product(300, 1, 270);
  check_product(50, 150, 290);
  check_product(3, 18, 4200);
  check_product(2, 3, 40001);
  check_product(1, 1, 70000);
  check_product(385, 387, 389);
  check_product(101, 421, 1030);
  check_product(10, 300, 130);
  check_product(61, 63, 270);
  check_product(28, 64, 3100);
  check_product(2, 4200, 37);
  check_product(7, 210, 2100);
  check_product(5, 130, 8300);
  check_product(13, 20, 16500);
  check_product(300, 130, 1);
  check_product(300, 1, 1);
}

TEST_CASE("a batch of half or integer products is that of float32, narrowed") {
  for (const Shape& size : {Shape{70, 4, 4, 3}, Shape{37, 61, 63, 47}, Shape{3, 1, 1, 17000},
                            Shape{2, 3, 2, 17000}, Shape{3, 270, 70, 65}, Shape{1, 45, 51, 2101}}) {
    const Tensor a = randint(-3, 4, {size[0], size[1], size[3]}, {int64});
    const Tensor b = randint(-3, 4, {size[0], size[3], size[2]}, {int64});
    const Tensor exact = bmm(a.to(float32), b.to(float32)).to(int64);
    const Tensor one_left = matmul(a[0].to(float32), b.to(float32)).to(int64);
    const Tensor one_right = matmul(a.to(float32), b[0].to(float32)).to(int64);
    for (const DType dtype : {bfloat16, float16, uint8, int64}) {
      CAPTURE(size);
      CAPTURE(dtype);
      CHECK(equal(bmm(a.to(dtype), b.to(dtype)), exact.to(dtype)));
      CHECK(equal(matmul(a[0].to(dtype), b.to(dtype)), one_left.to(dtype)));
      CHECK(equal(matmul(a.to(dtype).mT().contiguous().mT(), b[0].to(dtype)), one_right.to(dtype)));
      CHECK(equal(bmm(a.to(dtype), b.to(dtype).mT().contiguous().mT()), exact.to(dtype)));
    }
  }
}

TEST_CASE("half products give the same bits at any thread count") {
  manual_seed(0);
  for (const Shape& size : {Shape{1, 1, 40000}, Shape{3, 300, 2100}, Shape{300, 2, 700},
                            Shape{290, 130, 270}, Shape{45, 51, 2101}}) {
    for (const DType dtype : {bfloat16, float16}) {
      INFO(size, " in ", dtype);
      const Tensor a = randn({size[0], size[2]}, {dtype});
      const Tensor b = randn({size[2], size[1]}, {dtype});
      const auto products_on = [&](int threads) {
        const ThreadCount count(threads);
        return stack({matmul(a, b), matmul(a, b.t().contiguous().t())});
      };
      const Tensor alone = products_on(1);
      for (const int threads : {2, 3, 6}) CHECK(equal(products_on(threads), alone));
    }
  }
}

TEST_CASE("a product makes no wide copy of half weights") {
  for (const DType dtype : {bfloat16, float16}) {
    const Tensor weight = ones({2048, 2048}, {dtype});
    for (const int64_t tokens : {1, 5, 20}) {
      INFO(tokens, " tokens in ", dtype);
      const Tensor x = ones({tokens, 2048}, {dtype});
      const PeakMemory peak;
      const ThreadCount count(2);
      CHECK(linear(x, weight)[{0, 0}].item<double>() == 2048);
      CHECK(matmul(x, weight)[{0, 0}].item<double>() == 2048);
      CHECK(peak.bytes() < weight.numel() / 2);
    }
  }
}

TEST_CASE("matmul repeats the product of operands that both repeat") {
  const Tensor a = randint(-3, 4, {2, 1, 3, 4}, {float32, test_device()});
  const Tensor b = randint(-3, 4, {4, 5}, {float32, test_device()});
  const Tensor repeated = a.expand({2, 6, 3, 4});
  CHECK(equal(matmul(repeated, b.expand({6, 4, 5})), matmul(repeated.contiguous(), b)));
}

TEST_CASE("a product reads every float16 as it is") {
  const Tensor values = tensor({0x1p-24, -0x1.ff8p-15, 0x1p-14, -65504.0, double{INFINITY}})
                            .to(test_device())
                            .to(float16)
                            .repeat({40});
  for (const int64_t m : {1, 13}) {
    const Tensor one = ones({m, 1}, {float16, test_device()});
    CHECK(equal(matmul(one, values.unsqueeze(0)), values.expand({m, 200})));
  }
}

TEST_CASE("a product adds into the gradient of a weight that is used again") {
  // Each layout of the weight, and sizes that reach each code path.
  for (const Shape& size : {Shape{3, 4, 5}, Shape{70, 9, 300}, Shape{130, 61, 63},
                            Shape{20, 150, 140}, Shape{2100, 3, 5}, Shape{400, 3, 1}}) {
    for (const bool is_column_major : {false, true}) {
      CAPTURE(size);
      CAPTURE(is_column_major);
      const auto draw = [](const Shape& shape) {
        return randint(-3, 4, shape, {float32, test_device()});
      };
      const Tensor w =
          (is_column_major ? draw({size[2], size[1]}).t().detach() : draw({size[1], size[2]}))
              .requires_grad_();
      const Tensor x = draw({3, size[0], size[1]});
      const Tensor y = draw({3, size[0], size[2]});
      ((matmul(x[0], w) * y[0]).sum() + (matmul(x[1], w) * y[1]).sum() +
       (matmul(x[2], w) * y[2]).sum())
          .backward();
      CHECK(equal(w.grad(), matmul(x.flatten(0, 1).t(), y.flatten(0, 1))));
    }
  }
}

TEST_CASE("a product leaves alone a gradient that another input shares") {
  const TensorOptions tracked = {float32, test_device(), true};
  const Tensor w = ones({2, 2}, tracked);
  const Tensor v = ones({2, 2}, tracked);
  const Tensor early = matmul(ones({2, 2}, {float32, test_device()}), w);
  ((w + v) * 3 + early).sum().backward();
  CHECK(w.grad().to_vector<float>() == std::vector<float>(4, 5));
  CHECK(v.grad().to_vector<float>() == std::vector<float>(4, 3));
}

TEST_CASE("matmul shares a batch between threads") {
  for (const Shape& shape : {Shape{40, 33, 33}, Shape{3, 130, 130}}) {
    const Tensor a = randint(-4, 5, shape, {float32, test_device()});
    const Tensor b = randint(-4, 5, shape, {float32, test_device()});
    const Tensor all = matmul(a, b);
    for (int64_t i = 0; i < shape[0]; ++i) CHECK(equal(all[i], matmul(a[i], b[i])));
    CHECK(equal(all.to(int32), matmul(a.to(int32), b.to(int32))));
  }
}

TEST_CASE("matmul keeps NaN and infinity to their own rows and columns") {
  const std::pair<int64_t, DType> cases[] = {{3, float32},   {10, float32},  {67, float32},
                                             {3, float16},   {67, float16},  {10, bfloat16},
                                             {67, bfloat16}, {401, bfloat16}};
  for (const auto& [n, dtype] : cases) {
    Tensor a = ones({n, 35}, {dtype, test_device()});
    a[{1, 34}] = NAN;
    a[{2, 0}] = INFINITY;
    const Tensor b = ones_like(a);
    for (const Tensor& c : {matmul(a, b.t()), matmul(b, a.t().contiguous()).t()}) {
      CHECK(isnan(c[1]).all().item<bool>());
      CHECK(isinf(c[2]).all().item<bool>());
      CHECK((c == 35).sum().item<int64_t>() == n * (n - 2));
    }
  }
}

TEST_CASE("an infinity in the last of an odd number of terms stays one") {
  for (const int64_t k : {1023, 4099}) {
    CAPTURE(k);
    Tensor a = ones({26, k}, {bfloat16});
    a[{3, -1}] = INFINITY;
    const Tensor c = matmul(a, ones({k, 200}, {bfloat16}));
    CHECK(isinf(c[3]).all().item<bool>());
    CHECK(isfinite(c).sum().item<int64_t>() == 25 * 200);
  }
}

TEST_CASE("dot of a long float32 vector does not drift") {
  const Tensor x = full({4'000'000}, 0.1, {.device = test_device()});
  CHECK(dot(x, x).item<double>() == doctest::Approx(40000.0012).epsilon(1e-5));
}

TEST_CASE("matmul over no terms is zero on a dirty allocator") {
  static_cast<void>(full({2, 3}, 7.0));
  CHECK(equal(matmul(ones({2, 0}), ones({0, 3})), zeros({2, 3})));
}

TEST_CASE("matmul_out may overwrite its operands") {
  const Tensor a = tensor({{1.0, 2.0}, {3.0, 4.0}});
  matmul_out(a, a, a);
  CHECK(equal(a, tensor({{7.0, 10.0}, {15.0, 22.0}})));
}

TEST_CASE("a weight's gradient has the weight's layout") {
  const Tensor x = ones({2, 5, 3});
  const Tensor weight = ones({4, 3}).requires_grad_();
  CHECK(grad(linear(x, weight).sum(), {weight})[0].is_contiguous());
  CHECK(grad(matmul(x, weight.t()).sum(), {weight})[0].is_contiguous());
}

TEST_CASE("a product keeps only the operands that its gradient needs") {
  const Tensor weight = ones({4, 3}).requires_grad_();
  const Tensor loss = linear(ones({2, 3}), weight).sum();
  weight.detach().zero_();
  loss.backward();
  CHECK(equal(weight.grad(), full({4, 3}, 2.0)));
}

TEST_CASE("products refuse what they cannot multiply") {
  const Tensor a = ones({2, 3});

  CHECK_THROWS_WITH_AS(matmul(a, a),
                       Contains("matmul: shapes [2, 3] and [2, 3] cannot be multiplied"), Error);
  CHECK_THROWS_WITH_AS(matmul(a, ones({})), Contains("must each have an axis"), Error);
  CHECK_THROWS_WITH_AS(matmul(ones({2, 1, 1}), ones({3, 1, 1})), Contains("axis -3 is 2 and 3"),
                       Error);
  CHECK_THROWS_WITH_AS(matmul(a, a.t().to(float64)), Contains("float32 and float64"), Error);
  CHECK_THROWS_WITH_AS(matmul(a > 0, a.t() > 0), Contains("bool"), Error);
  CHECK_THROWS_WITH_AS(matmul_out(ones({3, 3}), a, a.t()), Contains("matmul_out"), Error);
  CHECK_THROWS_WITH_AS(linear(a, a.t()), Contains("[out, in]"), Error);
  CHECK_THROWS_WITH_AS(linear(a, a, ones({3})), Contains("does not broadcast"), Error);
  CHECK_THROWS_WITH_AS(dot(a, a), Contains("dot: needs operands of 1 and 1 axes"), Error);
  CHECK_THROWS_WITH_AS(bmm(ones({1, 2, 2}), ones({3, 2, 2})), Contains("batch sizes"), Error);
  CHECK_THROWS_WITH_AS(outer(a, a), Contains("two vectors"), Error);
  CHECK_THROWS_WITH_AS(addmm(ones({3, 2, 2}), a, a.t()), Contains("does not broadcast"), Error);
  CHECK_THROWS_WITH_AS(tensordot(a, a.t()), Contains("does not match"), Error);
  CHECK_THROWS_WITH_AS(tensordot(a, a, {0, 0}, {0, 1}), Contains("tensordot"), Error);
  CHECK_THROWS_WITH_AS(tensordot(a, a, 3), Contains("cannot sum over 3 axes"), Error);
  CHECK_THROWS_WITH_AS(einsum("ij,jk", {a}), Contains("names 2 operands"), Error);
  CHECK_THROWS_WITH_AS(einsum("ijk", {a}), Contains("does not fit operand 0"), Error);
  CHECK_THROWS_WITH_AS(einsum("ij,jk", {a, a}), Contains("'j' has sizes 3 and 2"), Error);
  CHECK_THROWS_WITH_AS(einsum("ii", {a}), Contains("repeats in one operand"), Error);
  CHECK_THROWS_WITH_AS(einsum("ij->ii", {a}), Contains("is repeated"), Error);
  CHECK_THROWS_WITH_AS(einsum("ij->k", {a}), Contains("no operand"), Error);
  CHECK_THROWS_WITH_AS(einsum("i.j", {a}), Contains("only letters"), Error);
  CHECK_THROWS_WITH_AS(einsum("...i...", {a}), Contains("only letters"), Error);
}
