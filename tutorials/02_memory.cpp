// Chapter 2. Memory: aliases, views, copies and NumPy
//
// A Tensor is a small handle to a block of memory, and several handles may share a block. Knowing
// when they do tells you which writes will be seen where, and what an expression costs.

#include "support/book.h"

namespace {

void alias_view_and_copy() {
  section("Alias, view and copy");
  say("Copying a Tensor copies only the handle. Indexing, reshaping and transposing make views: "
      "other ways to index the same memory. Only clone makes new elements.");
  RUN(sp::Tensor X = sp::arange(6).reshape({2, 3}));
  RUN(sp::Tensor alias = X);
  RUN(sp::Tensor view = X.t());
  RUN(sp::Tensor copy = X.clone());

  say("So one write to X shows through the first two.");
  RUN(X[{0, 1}] = 99);
  SHOW(alias).is({{0, 99, 2}, {3, 4, 5}});
  SHOW(view).is({{0, 3}, {99, 4}, {2, 5}});
  SHOW(copy).is({{0, 1, 2}, {3, 4, 5}});

  say("A view has its own strides: how many elements to step over to move by one along each axis. "
      "Swapping two strides transposes, a negative stride reverses, and a stride of 0 repeats. So "
      "a view takes the same time to make at any size.");
  SHOW(X.strides()).is("[3, 1]");
  SHOW(X.t().strides()).is("[1, 3]");
  SHOW(X[sp::Slice(sp::none, sp::none, -1)].strides()).is("[-3, 1]");
  SHOW(X[0].expand({1000, 3}).strides()).is("[0, 1]");

  say("No single stride can step through the transpose as a flat list. So reshape makes a copy of "
      "it, and view, which never copies, throws.");
  SHOW(X.reshape({6}).data_ptr() == X.data_ptr()).is(true);
  SHOW(X.t().reshape({6}).data_ptr() == X.data_ptr()).is(false);
  REFUSED(X.t().view({6}), "view");
}

void new_memory_or_old() {
  section("Y = Y + X against Y += X");
  RUN(const sp::Tensor X = sp::ones({3}));
  RUN(sp::Tensor Y = sp::zeros({3}));
  RUN(const sp::Tensor before = Y);

  say("Y += X writes into the memory that Y has, so every alias sees the sum.");
  RUN(Y += X);
  SHOW(Y.data_ptr() == before.data_ptr()).is(true);
  SHOW(before).is({1, 1, 1});

  say("So do the members whose names end in an underscore, and the functions that end in _out.");
  RUN(Y.copy_(X + 1));
  RUN(sp::add_out(Y, Y, X));
  SHOW(before).is({3, 3, 3});

  say("Y = Y + X puts the sum in new memory and points the handle Y at it. The aliases are left "
      "with the old values. That is why a weight is updated in place: the model and the optimiser "
      "both hold it.");
  RUN(Y = Y + X);
  SHOW(Y.data_ptr() == before.data_ptr()).is(false);
  SHOW(Y).is({4, 4, 4});
  SHOW(before).is({3, 3, 3});
}

/// How many blocks of memory `work` asks for.
int64_t allocations(const std::function<void()>& work) {
  sp::wait_all();
  const int64_t before = sp::memory_stats().allocations;
  work();
  sp::wait_all();
  return sp::memory_stats().allocations - before;
}

void count_the_cost() {
  section("What an expression costs");
  say("sp::memory_stats counts allocations. There is no need to rewrite a formula to save them: a "
      "chain of large elementwise ops is fused into one pass, which stores only its result. That "
      "pass runs when its values are needed, so call sp::wait_all before you count or time.");
  RUN(const sp::Tensor X = sp::ones({1000, 1000}));
  RUN(sp::Tensor Y = X.clone());
  RUN(sp::Tensor Z);
  SHOW(allocations([&] { Y += X; })).is(0);
  SHOW(allocations([&] { Z = Y + X; })).is(1);
  SHOW(allocations([&] { Z = sp::exp(Y * X - 3) / 2; })).is(1);
}

void your_own_memory() {
  section("Memory of your own");
  say("sp::tensor copies a vector. from_blob borrows it instead, so the vector must outlive the "
      "tensor.");
  RUN(std::vector<float> samples = {1, 2, 3, 4});
  RUN(const sp::Tensor copied = sp::tensor(samples));
  RUN(const sp::Tensor borrowed = sp::from_blob(samples.data(), {2, 2}));
  RUN(borrowed.mul_(10));
  SHOW(samples[3]).is(40);
  SHOW(copied).is({1, 2, 3, 4});
}

void numpy() {
  section("To and from NumPy");
  say("NumPy's own files carry tensors both ways, with their shape and dtype: .npy for one, and "
      ".npz for several under names.");
  const std::string npy = book::output_path("X.npy");
  const std::string npz = book::output_path("pair.npz");
  RUN(const sp::Tensor X = sp::arange(6.0).reshape({2, 3}));
  RUN(sp::save(npy, X));
  RUN(sp::save(npz, {{"inputs", X}, {"labels", sp::tensor({1, 0})}}));
  SHOW(sp::load_tensor(npy)).is(X, 0);
  SHOW(sp::load(npz).at("labels")).is({1, 0});

  say("These lines read the two files in Python. Files from numpy.save and numpy.savez load in "
      "spool as shown above.");
  fmt::print("    import numpy\n    numpy.load('{}')\n    numpy.load('{}')['labels']\n", npy, npz);
  say("Within one process, <spool/dlpack.h> shares the memory itself, with no file and no copy.");
}

void chapter() {
  alias_view_and_copy();
  new_memory_or_old();
  count_the_cost();
  your_own_memory();
  numpy();

  section("Exercises");
  exercise(
      "For a matrix X, which of X[0], X[sp::tensor({0})] and X + 0 share its memory? Guess, and "
      "then write to X to find out.");
  exercise("Predict the strides of zeros({2, 3, 4}), and those of its transpose(0, 2).");
  exercise(
      "In count_the_cost, keep Y * X - 3 in a variable that outlives the call, and then take its "
      "exp. How many allocations are there now, and why?");
}

}  // namespace

int main(int argc, char** argv) { return book::run(argc, argv, chapter); }
