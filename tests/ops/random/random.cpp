#include <doctest/doctest.h>
#include <spool/backends/math/philox.h>
#include <spool/runtime/launch.h>
#include <spool/spool.h>

#include <cmath>
#include <thread>

#include "tests/support/op_table.h"

using namespace spool;
using namespace spool::test;
using doctest::Contains;

namespace philox = spool::detail::philox;

namespace {

using Draw = spool::detail::kernel::Random;

TensorOptions as(DType dtype) { return {dtype, test_device()}; }

/// Checks that each count is within five standard deviations of its share of the total.
void check_counts(const Tensor& draws, const std::vector<double>& shares) {
  const auto counts =
      bincount(draws.flatten().to(int64), {}, std::ssize(shares)).to_vector<double>();
  REQUIRE(counts.size() == shares.size());
  for (size_t i = 0; i < shares.size(); ++i) {
    CAPTURE(i);
    const double expected = shares[i] * static_cast<double>(draws.numel());
    CHECK(std::abs(counts[i] - expected) <= 5 * std::sqrt(expected * (1 - shares[i])));
  }
}

/// Compares a draw from a fresh generator of seed `draw.seed` with the definition in philox.h.
template <class T>
void check_stream(const Draw& draw, const Tensor& got, double tolerance = 0) {
  Array expected = filled(got.shape(), 0);
  for (int64_t i = 0; i < got.numel(); ++i) expected.values[i] = philox::element<T>(draw, i);
  CHECK(difference(to_array(got), expected, {tolerance, 1}) == "");
}

}  // namespace

TEST_CASE("Philox gives its authors' known answer") {
  const philox::Block block = philox::block_at(0, 0);
  CHECK(std::vector(block.words, block.words + 4) ==
        std::vector<uint32_t>{0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8});
}

TEST_CASE("random draws follow their definition on every instruction set and device") {
  using Kind = Draw::Distribution;
  constexpr uint64_t seed = 0xFEDCBA9876543210;
  // The counter carries into its upper word part of the way through.
  constexpr uint64_t start = 0xFFFFFFF1;
  Generator generator;
  const auto fresh = [&]() -> Generator& {
    generator.manual_seed(seed);
    detail::take_blocks(generator, start);
    return generator;
  };
  const auto of = [&](Draw draw) {
    draw.seed = seed;
    draw.first_block = start;
    return draw;
  };
  const double rounding = test_device().is_cpu() ? 0 : 1e-5;
  for (const int64_t n : {1, 67, 2051}) {
    check_stream<float>(of({Kind::uniform}), rand({n}, fresh(), as(float32)));
    check_stream<double>(of({Kind::uniform}), rand({n}, fresh(), as(float64)));
    check_stream<BFloat16>(of({Kind::uniform}), rand({n}, fresh(), as(bfloat16)));
    check_stream<float>(of({Kind::normal, 2, 3}), normal(2, 3, {n}, fresh(), as(float32)),
                        rounding);
    check_stream<double>(of({Kind::normal}), randn({n}, fresh(), as(float64)), rounding);
    check_stream<float>(of({Kind::bernoulli, 0.3}),
                        bernoulli_(empty({n}, as(float32)), 0.3, fresh()));
    check_stream<Float16>(of({Kind::uniform, -1, 0}),
                          uniform_(empty({n}, as(float16)), -1, 0, fresh()));
    check_stream<Float16>(of({Kind::uniform, 500, 501}),
                          uniform_(empty({n}, as(float16)), 500, 501, fresh()));
    check_stream<BFloat16>(of({Kind::normal}), randn({n}, fresh(), as(bfloat16)), 1000 * rounding);
    check_stream<double>(of({Kind::bernoulli, 0.3}),
                         bernoulli_(empty({n}, as(float64)), 0.3, fresh()));
    check_stream<double>(of({Kind::dropout, 0.25, 4}),
                         dropout(ones({n}, as(float64)), 0.75, true, fresh()));
    check_stream<Float16>(of({Kind::dropout, 0.25, 4}),
                          dropout(ones({n}, as(float16)), 0.75, true, fresh()));
    check_stream<BFloat16>(of({.distribution = Kind::integer, .low = -5, .range = 12}),
                           randint(-5, 7, {n}, fresh(), as(bfloat16)));
    check_stream<bool>(of({Kind::bernoulli, 0.3}), bernoulli_(empty({n}, as(bool_)), 0.3, fresh()));
    check_stream<float>(of({Kind::dropout, 0.25, 4}),
                        dropout(ones({n}, as(float32)), 0.75, true, fresh()));
    check_stream<int64_t>(of({.distribution = Kind::integer, .low = -5, .range = 12}),
                          randint(-5, 7, {n}, fresh(), as(int64)));
  }
}

TEST_CASE("random draws do not depend on threads or layout") {
  const int threads = get_num_threads();
  Tensors draws;
  for (const int count : {1, 3}) {
    set_num_threads(count);
    manual_seed(7);
    draws.push_back(randn({301, 333}, as(float32)));
  }
  set_num_threads(threads);
  CHECK(equal(draws[0], draws[1]));
  manual_seed(7);
  CHECK(equal(draws[0], empty({333, 301}, as(float32)).t().normal_()));
  CHECK_FALSE(equal(draws[0], randn_like(draws[0])));
}

TEST_CASE("a Generator resumes from its state") {
  Generator first(~uint64_t{0});
  static_cast<void>(rand({5}, first));
  Generator second;
  second.set_state(first.get_state());
  Generator copy = first;
  const Tensor expected = randn({9}, first);
  CHECK(equal(randn({9}, second), expected));
  CHECK(equal(randn({9}, copy), expected));
  CHECK_THROWS_WITH_AS(second.set_state(tensor({2, 0, 0})), Contains("version 2"), Error);
  CHECK_THROWS_WITH_AS(second.set_state(zeros({3})), Contains("get_state"), Error);
  CHECK(equal(second.get_state(), first.get_state()));
}

TEST_CASE("threads that share a Generator get different draws") {
  Generator generator(1);
  Tensors draws(400);
  const auto fill = [&](size_t first) {
    for (size_t i = first; i < draws.size(); i += 2) draws[i] = rand({2}, generator, {float64});
  };
  std::thread other(fill, 1);
  fill(0);
  other.join();
  CHECK(unique(cat(draws)).numel() == 800);
}

TEST_CASE("rand is uniform and never 1") {
  manual_seed(1);
  for (const DType dtype : floating_dtypes) {
    CAPTURE(dtype);
    const Tensor x = rand({100'000}, as(dtype)).to(float64);
    CHECK(x.max().item<double>() < 1);
    check_counts(x * 4, {0.25, 0.25, 0.25, 0.25});
  }
  CHECK(philox::uniform<float>(philox::unit(~uint32_t{0}), 1.0F, 2.0F) < 2);
  const Tensor x = empty({1000}, as(float32)).uniform_(-2, 3);
  CHECK(((x >= -2) & (x < 3)).all().item<bool>());
  CHECK(x.mean().item<double>() == doctest::Approx(0.5).epsilon(0.1));
}

TEST_CASE("randn is normal") {
  manual_seed(2);
  const auto below = [](double x) { return std::erfc(-x / std::sqrt(2.0)) / 2; };
  std::vector<double> shares;
  for (int bin = -8; bin < 8; ++bin) {
    shares.push_back((bin == 7 ? 1 : below((bin + 1) / 2.0)) - (bin == -8 ? 0 : below(bin / 2.0)));
  }
  for (const DType dtype : {float32, float64}) {
    const Tensor x = randn({100'000, 2}, as(dtype));
    check_counts(clamp(floor(x * 2), -8, 7) + 8, shares);
    // Neighbours come from one pair of words, and must still be independent.
    const Tensor first = x.select(1, 0);
    const Tensor second = x.select(1, 1);
    CHECK(std::abs((first * second).mean().item<double>()) < 0.016);
    CHECK(std::abs((first.square() * second.square()).mean().item<double>() - 1) < 0.045);
  }
}

TEST_CASE("the normal transform's radius is accurate") {
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += bits / 16 + 1) {
    const auto pair =
        philox::normal_pair(static_cast<uint32_t>(bits), static_cast<uint32_t>(bits * 2654435761));
    const double squared = -2 * std::log((static_cast<double>(bits >> 1) + 0.5) * 0x1p-31);
    CHECK(pair.first * pair.first + pair.second * pair.second ==
          doctest::Approx(squared).epsilon(1e-6));
  }
}

TEST_CASE("randint is unbiased") {
  manual_seed(3);
  const std::vector<double> thirds(3, 1.0 / 3);
  check_counts(randint(-1, 2, {30'000}, as(int8)) + 1, thirds);
  // Taking 32 or 64 bits modulo these ranges would favour the first third twofold.
  check_counts(floor_divide(randint(0, 3LL << 30, {30'000}, as(int64)), 1LL << 30), thirds);
  check_counts(floor_divide(randint(INT64_MIN, 1LL << 62, {30'000}, as(int64)), 1LL << 62) + 2,
               thirds);
  check_counts(randint_like(empty({1000}, as(float32)), 0, 2), {0.5, 0.5});
}

TEST_CASE("randperm gives every order equally") {
  manual_seed(4);
  CHECK(equal(sort(randperm(1000, as(int32))).values, arange(1000, as(int32))));
  CHECK(randperm(0).shape() == Shape{0});
  Tensors orders;
  for (int i = 0; i < 1200; ++i) orders.push_back(randperm(3));
  const Tensor all = stack(orders);
  const double sixth = 1.0 / 6;
  check_counts(all.select(1, 0) * 3 + all.select(1, 1),
               {0, sixth, sixth, sixth, 0, sixth, sixth, sixth, 0});
}

TEST_CASE("randperm is the order of the keys that its seed gives") {
  for (const int64_t n : {0, 1, 2, 100, 2047, 2048, 70001}) {
    CAPTURE(n);
    Generator first(7);
    Generator second(7);
    CHECK(equal(randperm(n, first, as(int64)),
                argsort(randint(0, INT64_MAX, {n}, second, as(int64)))));
    CHECK(equal(rand({4}, first), rand({4}, second)));
  }
}

TEST_CASE("random keys that are equal, or differ only in their last bits, are still ordered") {
  for (const int64_t n : {300, 70001}) {
    const Tensor keys = randint(0, n / 4, {n}) * (INT64_MAX / n * 4) + randint(0, 3, {n});
    const Tensor order = empty_like(keys);
    detail::launch("randperm", detail::kernel::OrderRandomKeys{}, {order}, {keys});
    CHECK(equal(order, argsort(keys)));
  }
}

TEST_CASE("bernoulli follows its probabilities") {
  manual_seed(5);
  for (const double p : {0.0, 0.1, 1.0}) {
    check_counts(bernoulli(full({20'000}, p, as(float32))), {1 - p, p});
    for (const DType dtype : {uint8, float32}) {
      check_counts(empty({20'000}, as(dtype)).bernoulli_(p), {1 - p, p});
    }
  }
}

TEST_CASE("multinomial follows its weights") {
  manual_seed(6);
  const Tensor weights = tensor({0, 1, 0, 3, 4, 0}, as(float32));
  check_counts(multinomial(weights, 20'000, true), {0, 0.125, 0, 0.375, 0.5, 0});
  const Tensor draws = multinomial(weights.expand({5000, 6}), 3);
  CHECK((sort(draws).values == tensor({1, 3, 4}, as(int64))).all().item<bool>());
  check_counts(draws.select(1, 0), {0, 0.125, 0, 0.375, 0.5, 0});
  check_counts(draws.select(1, 1),
               {0, 3.0 / 40 + 1.0 / 8, 0, 3.0 / 56 + 3.0 / 8, 1.0 / 14 + 0.3, 0});
}

OP_ROWS("dropout") {
  const auto dropped = [](const Tensor& x) {
    Generator generator(8);
    return dropout(x, 0.75, true, generator);
  };
  check_row({.op = [&](const Tensors& x) { return dropped(x[0]); },
             .reference =
                 [](const Arrays& x) {
                   const Draw draw = {Draw::Distribution::dropout, 0.25, 4, 0, 1, 8};
                   Array kept = x[0];
                   for (int64_t i = 0; i < kept.numel(); ++i)
                     kept.values[i] *= philox::element<float>(draw, i);
                   return kept;
                 },
             .samples = {{{5, 7}}, {{}}, {{0, 2}}},
             .dtypes = floating_dtypes,
             .special_values = true,
             .ulps = 0});
  const Tensor x = ones({20'000});
  check_counts(dropped(x), {0.75, 0, 0, 0, 0.25});
  CHECK(equal(dropout(x, 1), zeros_like(x)));
  CHECK(equal(dropout(x, 0.5, false), x));
}

TEST_CASE("a random write cuts the gradient of what it overwrites") {
  const Tensor x = ones({4}, {.requires_grad = true});
  CHECK_THROWS_AS(x.uniform_(), Error);
  const Tensor y = x * 2;
  y.narrow(0, 1, 2).normal_();
  y.sum().backward();
  CHECK(equal(x.grad(), tensor({2.0, 0.0, 0.0, 2.0})));
}

TEST_CASE("random ops refuse bad arguments") {
  CHECK_THROWS_WITH_AS(rand({2}, {int64}), Contains("floating dtype"), Error);
  CHECK_THROWS_WITH_AS(randn({-1}), Contains("randn"), Error);
  CHECK_THROWS_WITH_AS(normal(0, -1, {2}), Contains("standard deviation"), Error);
  CHECK_THROWS_WITH_AS(randint(3, 3, {2}), Contains("no integer"), Error);
  CHECK_THROWS_WITH_AS(randint(0, 257, {2}, {uint8}), Contains("uint8 cannot hold"), Error);
  CHECK_THROWS_WITH_AS(randint(0, 1 << 25, {2}, {float32}), Contains("float32 cannot hold"), Error);
  CHECK_THROWS_WITH_AS(randperm(-1), Contains("randperm"), Error);
  CHECK_THROWS_WITH_AS(randperm(200, {int8}), Contains("int8 cannot hold"), Error);
  CHECK_THROWS_WITH_AS(zeros({2}).uniform_(1, 0), Contains("must rise"), Error);
  CHECK_THROWS_WITH_AS(zeros({2}).uniform_(-3e38, 3e38), Contains("finite"), Error);
  CHECK_THROWS_WITH_AS(zeros({1}).expand({2}).uniform_(), Contains("uniform_"), Error);
  CHECK_THROWS_WITH_AS(zeros({2}).bernoulli_(NAN), Contains("from 0 to 1"), Error);
  CHECK_THROWS_WITH_AS(bernoulli(tensor({0.5, 1.5})), Contains("outside 0 to 1"), Error);
  CHECK_THROWS_WITH_AS(dropout(zeros({2}), -0.1), Contains("from 0 to 1"), Error);
  CHECK_THROWS_WITH_AS(multinomial(tensor({1.0, -1.0}), 1), Contains("negative"), Error);
  CHECK_THROWS_WITH_AS(multinomial(zeros({2}), 1), Contains("all zeros"), Error);
  CHECK_THROWS_WITH_AS(multinomial(tensor({1.0, 0.0}), 2), Contains("from 1 positive"), Error);
  CHECK_THROWS_WITH_AS(multinomial(ones({2}), 0), Contains("at least one draw"), Error);
}
