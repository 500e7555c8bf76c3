// C++ pitfalls for a tensor API: each case must fail to compile, throw or do the expected thing.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <type_traits>
#include <vector>

namespace sp = spool;
using sp::Shape;
using sp::Tensor;
using Ints = std::vector<int64_t>;

namespace {

Tensor grid() { return sp::arange(6).reshape({3, 2}); }
Ints values(const Tensor& x) { return x.to_vector<int64_t>(); }

template <class T>
concept AssignsToItem = requires(T x, Tensor mask) {
  x[mask] = mask;
};
template <class T>
concept AddsToItem = requires(T x, Tensor mask) {
  x[mask] += 1;
};
template <class T>
concept AssignsToTemporary = requires(T x) {
  x.t() = x;
};
template <class T, class... Args>
concept Sums = requires(T x, Args... args) {
  x.sum(args...);
};
template <class T>
concept HasLogicalOperators = requires(T a, T b) {
  a&& b;
}
|| requires(T a, T b) { a || b; }
|| requires(T a) { !a; };
template <class T>
concept HasSpaceship = requires(T a, T b) {
  a <=> b;
};
template <class T>
concept TakesBraceList = requires {
  T{1, 2};
};
template <class T, class I>
concept IndexesBy = requires(T x, I index) {
  x[index];
};

}  // namespace

TEST_CASE("assigning through a mask writes to the tensor") {
  static_assert(AssignsToItem<Tensor&>);
  static_assert(!AssignsToTemporary<Tensor&>);
  Tensor x = grid();
  x[x > 2] = 0;
  CHECK(values(x) == Ints{0, 1, 2, 0, 0, 0});
}

TEST_CASE("assigning one row to another copies it") {
  Tensor x = grid();
  x[0] = x[2];
  CHECK(values(x) == Ints{4, 5, 2, 3, 4, 5});
  const auto named = x[1];
  x[2] = named;
  CHECK(values(x) == Ints{4, 5, 2, 3, 2, 3});
}

TEST_CASE("a const tensor cannot be written through its brackets") {
  static_assert(AddsToItem<Tensor&>);
  static_assert(!AddsToItem<const Tensor&>);
  static_assert(!AssignsToItem<const Tensor&>);
  Tensor x = grid();
  x[x > 3] += 10;
  x[0] -= 1;
  CHECK(values(x) == Ints{-1, 0, 2, 3, 14, 15});
}

TEST_CASE("a named selection acts as a tensor") {
  Tensor x = grid();
  auto row = x[0];
  row = row + 1;
  CHECK(values(row) == Ints{1, 2});
  auto picked = x[x > 3];
  picked += 1;
  picked[0] = 9;
  CHECK(values(picked) == Ints{9, 6});
  picked = x[1];
  CHECK(values(x) == Ints{0, 1, 2, 3, 4, 5});
  picked += 5;
  CHECK(values(x) == Ints{0, 1, 7, 8, 4, 5});
}

TEST_CASE("a write into a copy made by a mask throws") {
  Tensor x = grid();
  CHECK_THROWS_WITH_AS(x[x > 2][0] = 7, doctest::Contains("would be lost"), sp::Error);
  CHECK_THROWS_AS(x[sp::tensor({0, 1})][0][1] += 7, sp::Error);
  CHECK(x[x > 2][0].item<int>() == 3);
  x[1][x[1] > 2] = 7;
  CHECK(values(x) == Ints{0, 1, 2, 7, 4, 5});
}

TEST_CASE("axes and keepdim cannot be mistaken for each other") {
  static_assert(Sums<Tensor, int> && Sums<Tensor, int, bool> && Sums<Tensor, Ints>);
  static_assert(!Sums<Tensor, int, int> && !Sums<Tensor, bool>);
  static_assert(IndexesBy<Tensor, size_t> && !IndexesBy<Tensor, bool> &&
                !IndexesBy<Tensor, double>);
  CHECK(grid().sum({}).shape() == Shape{3, 2});
  CHECK(grid().sum({0}).shape() == Shape{2});
  CHECK(grid().sum({0, 1}, true).shape() == Shape{1, 1});
}

TEST_CASE("a shape takes any integer types") {
  const std::vector<float> list(4);
  const short narrow = 2;
  CHECK(sp::zeros({list.size(), 3, narrow}).shape() == Shape{4, 3, 2});
  CHECK(sp::zeros(Ints{2, 5}).numel() == 10);
}

TEST_CASE("nested literals keep their nesting") {
  CHECK(sp::tensor({{1}, {2}}).shape() == Shape{2, 1});
  CHECK(sp::tensor({{1, 2}}).shape() == Shape{1, 2});
  CHECK(sp::tensor({{{1}}}).shape() == Shape{1, 1, 1});
  CHECK(sp::tensor({1}).shape() == Shape{1});
  CHECK(sp::tensor(1).ndim() == 0);
  CHECK(sp::tensor({1, 2.5}).dtype() == sp::float32);
  CHECK_THROWS_WITH_AS(sp::tensor({{1, 2}, {3}}), doctest::Contains("ragged"), sp::Error);
  CHECK_THROWS_AS(sp::tensor({{1, 2}, 3}), sp::Error);
}

// std::max(a, b) needs a < b as a bool, so it does not compile either.
static_assert(!HasLogicalOperators<Tensor> && !HasLogicalOperators<sp::Indexed>);
static_assert(!std::is_constructible_v<bool, Tensor>);
static_assert(!std::is_constructible_v<Tensor, int> && !std::is_constructible_v<Tensor, double>);
static_assert(!TakesBraceList<Tensor> && !HasSpaceship<Tensor>);

TEST_CASE("a number compares on either side") {
  const Tensor x = sp::arange(3);
  const Tensor one = sp::ones({3});
  const auto all_are = [](const std::vector<Tensor>& results, const Ints& expected) {
    for (const Tensor& result : results) CHECK(values(result) == expected);
  };
  all_are({x == 1, 1 == x, x == one}, {0, 1, 0});
  all_are({x != 1, 1 != x, x != one}, {1, 0, 1});
  all_are({x<1, 1> x, x < one}, {1, 0, 0});
  all_are({x <= 1, 1 >= x, x <= one}, {1, 1, 0});
  all_are({x > 1, 1 < x, x > one}, {0, 0, 1});
  all_are({x >= 1, 1 <= x, x >= one}, {0, 1, 1});
  all_are({0 == x, x == 0}, {1, 0, 0});
}

TEST_CASE("spool's names do not clash under using namespace std") {
  using namespace std;
  using namespace spool;
  CHECK(empty({2, 3}).shape() == Shape{2, 3});
  CHECK(empty({2, 3}, {.dtype = int32}).dtype() == int32);
  CHECK(sum(pow(abs(arange(3)), 2)).item<int>() == 5);
  CHECK(pow(2.0, 3) == 8.0);
  // This would clash with a namespace of that name in spool.
  CHECK(random() >= 0);
}

TEST_CASE("options may be left out, or given as braces") {
  static_assert(std::is_aggregate_v<sp::TensorOptions> && std::is_aggregate_v<sp::GradOptions>);
  CHECK(sp::ones({2}, {}).dtype() == sp::float32);
  CHECK(sp::ones({2}, {.requires_grad = true}).requires_grad());
}

TEST_CASE("a temporary's shape can be looped over, and its sizes are signed") {
  static_assert(std::is_same_v<decltype(Tensor().shape()), Shape>);
  static_assert(std::is_signed_v<decltype(Shape().size())>);
  Ints sizes;
  for (const auto size : grid().t().shape()) sizes.push_back(size);
  CHECK(sizes == Ints{2, 3});
  CHECK(grid().size(0) - 4 < 0);
}
