// Chapter 1. Tensors: create, index, combine, broadcast
//
// A tensor is a grid of numbers of one type, with any number of axes. Data, weights and gradients
// are all tensors, so every other chapter builds on this one.
//
// In these chapters RUN prints a statement and runs it, SHOW prints an expression and its value,
// and `is` checks that value, so the results that you read here are the ones that you will get.
// REFUSED prints the error that a statement throws. `sp` is short for `spool`.

#include "support/book.h"

namespace {

void create() {
  section("Creating");
  say("Write the values out, with a pair of braces for each axis. The type of the elements is the "
      "dtype: int64 if all are whole numbers, and float32 if any has a decimal point.");
  SHOW(sp::tensor({{2, 7, 1}, {8, 2, 8}})).is({{2, 7, 1}, {8, 2, 8}});
  SHOW(sp::tensor({1, 2, 3}).dtype()).is("int64");
  SHOW(sp::tensor({1, 2, 3.5}).dtype()).is("float32");

  say("Or give a shape and a rule to fill it. Options, such as the dtype, go last.");
  SHOW(sp::zeros({2, 3})).is({{0, 0, 0}, {0, 0, 0}});
  SHOW(sp::full({2}, 7)).is({7, 7});
  SHOW(sp::arange(4, {.dtype = sp::float64})).is({0, 1, 2, 3});
  SHOW(sp::linspace(0, 1, 5)).is({0, 0.25, 0.5, 0.75, 1});

  say("Random tensors repeat when the seed does.");
  RUN(sp::manual_seed(42));
  RUN(const sp::Tensor first = sp::randn({2, 3}));
  RUN(sp::manual_seed(42));
  SHOW(sp::randn({2, 3})).is(first, 0);
}

void inspect_and_reshape() {
  section("Inspecting and reshaping");
  RUN(const sp::Tensor x = sp::arange(12, {.dtype = sp::float32}));
  SHOW(x.shape()).is("[12]");
  SHOW(x.dtype()).is("float32");
  SHOW(x.device()).is("cpu");

  say("reshape arranges the same elements in another shape, row by row. One size may be -1, which "
      "stands for whatever is left.");
  RUN(const sp::Tensor X = x.reshape({3, -1}));
  SHOW(X).is({{0, 1, 2, 3}, {4, 5, 6, 7}, {8, 9, 10, 11}});
  SHOW(X.ndim()).is(2);
  SHOW(X.size(-1)).is(4);
  SHOW(X.numel()).is(12);
  SHOW(X.unsqueeze(0).shape()).is("[1, 3, 4]");
  REFUSED(x.reshape({5, -1}), "reshape");

  say("item takes a single element out as a C++ number, and to_vector takes them all.");
  SHOW(X.max().item<double>()).is(11);
  SHOW(X.to_vector<float>().size()).is(12);
}

void read_by_index() {
  section("Indexing");
  say("Positions count from 0, and negative ones from the end. Braces hold an index for each axis. "
      "A Slice runs from its start up to, but not including, its stop.");
  RUN(const sp::Tensor X = sp::arange(12).reshape({3, 4}));
  SHOW(X[-1]).is({8, 9, 10, 11});
  SHOW(X[{1, 2}]).is(6);
  SHOW(X[sp::Slice(1, 3)]).is({{4, 5, 6, 7}, {8, 9, 10, 11}});
  SHOW(X[{sp::Slice(), 0}]).is({0, 4, 8});
  SHOW(X[{0, sp::Slice(sp::none, sp::none, -1)}]).is({3, 2, 1, 0});

  say("A tensor is an index too: integers pick rows, and a mask picks elements.");
  SHOW(X[sp::tensor({2, 0})]).is({{8, 9, 10, 11}, {0, 1, 2, 3}});
  SHOW(X[X % 5 == 0]).is({0, 5, 10});
  REFUSED(X[3], "out of range");
}

void write_by_index() {
  section("Writing");
  say("Whatever can be selected can be assigned to.");
  RUN(sp::Tensor X = sp::zeros({3, 4}, {.dtype = sp::int64}));
  RUN(X[{0, 1}] = 17);
  RUN(X[{sp::Slice(), -1}] = 5);
  RUN(X[1] += sp::arange(4));
  RUN(X[2] = X[0]);
  SHOW(X).is({{0, 17, 0, 5}, {0, 1, 2, 8}, {0, 17, 0, 5}});
  RUN(X[X > 5] = -1);
  SHOW(X).is({{0, -1, 0, 5}, {0, 1, 2, -1}, {0, -1, 0, 5}});
}

void operate() {
  section("Operating");
  say("Arithmetic and the functions of mathematics work on each element by itself.");
  RUN(const sp::Tensor x = sp::tensor({1.0, 4.0, 9.0}));
  RUN(const sp::Tensor y = sp::tensor({2.0, 2.0, 3.0}));
  SHOW(x + y).is({3, 6, 12});
  SHOW(x * y).is({2, 8, 27});
  SHOW(x / y - 1).is({-0.5, 1, 2});
  SHOW(sp::pow(x, y)).is({1, 16, 729});
  SHOW(x.sqrt().exp()).is({2.7183, 7.3891, 20.0855});

  say("Mixed dtypes are promoted to the wider one, and dividing integers gives fractions.");
  SHOW(sp::tensor({1, 2, 3}) / 2).is({0.5, 1, 1.5});
  SHOW((x + y.to(sp::float64)).dtype()).is("float64");
}

void concatenate() {
  section("Concatenating");
  say("cat joins tensors along an axis that they have, and stack along a new one.");
  RUN(const sp::Tensor A = sp::tensor({{1, 2}, {3, 4}}));
  RUN(const sp::Tensor B = 10 * A);
  SHOW(sp::cat({A, B}, 0)).is({{1, 2}, {3, 4}, {10, 20}, {30, 40}});
  SHOW(sp::cat({A, B}, 1)).is({{1, 2, 10, 20}, {3, 4, 30, 40}});
  SHOW(sp::stack({A, B, A}).shape()).is("[3, 2, 2]");
}

void compare() {
  section("Comparing");
  say("A comparison gives a tensor of bool. Combine those with & | ^ and ~, count them with sum, "
      "and choose by them with where.");
  RUN(const sp::Tensor x = sp::tensor({3, -1, 4, 0, 9}));
  SHOW(x == 4).is({0, 0, 1, 0, 0});
  SHOW((x > 0) & ~(x > 5)).is({1, 0, 1, 0, 0});
  SHOW((x > 0).sum()).is(3);
  SHOW(sp::where(x > 0, x, 0)).is({3, 0, 4, 0, 9});

  say("x > 0 holds for some elements and not for others, so a tensor cannot be the condition of an "
      "if. Ask whether any or all are true, or compare whole tensors.");
  SHOW((x > 0).any().item<bool>()).is(true);
  SHOW((x > 0).all().item<bool>()).is(false);
  SHOW(sp::equal(x, x.abs())).is(false);
  SHOW(sp::allclose(x / 3 * 3, x.to(sp::float32))).is(true);
}

void broadcast() {
  section("Broadcasting");
  say("Shapes need not be equal. They are lined up from the right, and an axis of size 1, or a "
      "missing one, is repeated to match the other, without a copy. A column of 3 and a row of 2 "
      "make every pair:");
  RUN(const sp::Tensor column = sp::tensor({10, 20, 30}).unsqueeze(1));
  RUN(const sp::Tensor row = sp::tensor({1, 2}));
  SHOW(column + row).is({{11, 12}, {21, 22}, {31, 32}});

  say("Sizes that differ, with neither of them 1, are refused. Like every error in spool this "
      "throws sp::Error, which you can catch, and which says what went wrong.");
  REFUSED(sp::ones({3, 2}) + sp::ones({2, 3}), "do not broadcast");
}

void chapter() {
  create();
  inspect_and_reshape();
  read_by_index();
  write_by_index();
  operate();
  concatenate();
  compare();
  broadcast();

  section("Exercises");
  exercise(
      "Make the multiplication table from 1 to 10, of shape [10, 10], with arange and "
      "broadcasting.");
  exercise(
      "Start from zeros({8, 8}) and make a chessboard with two assignments. A Slice takes a step "
      "as its third argument.");
  exercise(
      "What is the shape of ones({4, 1, 3}) + ones({5, 1})? Work it out, and then check with "
      "SHOW.");
}

}  // namespace

int main(int argc, char** argv) { return book::run(argc, argv, chapter); }
