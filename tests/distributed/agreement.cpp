// Ranks end with the same, current gradients and the same weights, or with an error.

#include <random>

#include "support.h"

namespace {

namespace nn = sp::nn;

/// One weight, with a gradient of `slope` on average over the ranks.
struct Run {
  sp::Tensor loss(double slope) const { return (w * (slope * (2 * rank() + 1) / ranks())).sum(); }
  void step() {
    optimizer.zero_grad();
    parallel.backward(loss(1), 1);
    optimizer.step();
  }
  bool has_grad(double value) const { return sp::allclose(w.grad(), sp::full_like(w, value)); }

  Tensors net{{parameter({2}), sp::ones({2})}};
  sp::Tensor w = net.list[0];
  dist::DataParallel parallel{net};
  sp::optim::SGD optimizer{{w}, {.lr = 0.1}};
};

bool is_alone() {
  if (ranks() == 1) MESSAGE("skipped: it takes two ranks");
  return ranks() == 1;
}

/// Sample i is `ids[i]`, and an image that each rank augments with its own generator.
struct Files {
  int64_t size() const { return std::ssize(ids); }
  std::array<sp::Tensor, 2> get(int64_t index) {
    if (ids[index] < 0) throw sp::Error("unreadable");
    return {sp::full({}, draws() % 4 == 0) + sp::rand({}), sp::full({}, ids[index])};
  }
  std::vector<int64_t> ids;
  std::minstd_rand draws{static_cast<unsigned>(rank() + 1)};
};

}  // namespace

TEST_CASE("every way of zeroing drops the gradients that were not yet sent") {
  const std::function<void(Run&)> ways[] = {
      [](Run& run) { run.optimizer.zero_grad(); },
      [](Run& run) { run.parallel.zero_grad(); },
      [](Run& run) { nn::zero_grad(run.net); },
      [](Run& run) { run.w.set_grad({}); },
      [](Run& run) { run.w.set_grad(sp::zeros({1}).expand({2})); },
      [](Run& run) { run.w.grad().zero_(); }};
  for (const auto& zero : ways) {
    Run run;
    run.parallel.accumulate(run.loss(100), 1);
    zero(run);
    run.parallel.backward(run.loss(3), 1);
    CHECK(run.has_grad(3));
    check_same_on_all_ranks({run.w.grad()});
  }
}

TEST_CASE("unsent gradients add to earlier ones, and the wrapper drops only its own") {
  Run run;
  run.parallel.backward(run.loss(1), 1);
  run.parallel.accumulate(run.loss(2), 1);
  run.parallel.backward(run.loss(4), 1);
  CHECK(run.has_grad(7));
  run.parallel.accumulate(run.loss(8), 1);
  run.parallel.accumulate(run.loss(16), 1);
  run.parallel.zero_grad();
  CHECK(run.has_grad(7));

  run.parallel.accumulate(run.loss(8), 1);
  run.w.requires_grad_(false);
  run.parallel.backward({}, 0);
  check_same_on_all_ranks({run.w.grad()});
  CHECK(run.has_grad(15));
}

TEST_CASE("a gradient that was not sent is neither clipped nor stepped with") {
  Run run;
  run.parallel.accumulate(run.loss(1), 1);
  check_refused("accumulate sends none", [&] { sp::optim::clip_grad_norm_({run.w}, 1); });
  check_refused("accumulate sends none", [&] { run.optimizer.step(); });
  CHECK(sp::equal(run.w, sp::ones({2})));

  { const dist::DataParallel moved = std::move(run.parallel); }
  CHECK(!run.w.grad().defined());
  check_refused("moved from", [&] { run.parallel.backward(run.loss(1), 1); });
  check_refused("moved from", [&] { run.parallel.zero_grad(); });
}

TEST_CASE("weights that differ between ranks are an error at the next backward") {
  if (is_alone()) return;
  const std::function<void(Run&)> faults[] = {
      [](Run& run) { run.optimizer.set_lr(0.101); },
      [](Run& run) { sp::optim::clip_grad_norm_({run.w}, 0.5); },
      [](Run& run) { run.optimizer.zero_grad(); },
      [](Run& run) { run.w.detach().fill_(NAN); },
      [](Run& run) { run.w.data_ptr<float>()[1] = 5; },
      [](Run& run) { run.net.list[1].fill_(2); }};
  for (const auto& fault : faults) {
    Run run;
    run.parallel.backward(run.loss(1), 1);
    if (rank() == 1) fault(run);
    run.optimizer.step();
    check_refused("on rank 1 differs from that on rank 0", [&] { run.step(); });
    CHECK(!run.w.grad().defined());

    for (const sp::Tensor& p : run.net.list) dist::broadcast(p.detach(), 0);
    run.optimizer.set_lr(0.1);
    run.step();
    check_same_on_all_ranks(run.net.list);
  }
}

TEST_CASE("weights that differ by rounding become those of rank 0") {
  Run run;
  if (rank() == 1) run.w.detach().fill_(1 + 0x1p-23);
  run.parallel.backward(run.w.square().sum(), 1);
  CHECK(sp::equal(run.w, sp::ones({2})));
}

TEST_CASE("a shared leaf outside the module gets one gradient, and an input its own") {
  Run run;
  const sp::Tensor scale = parameter({}), shift = parameter({});
  const sp::Tensor input = sp::full({1}, rank() + 1.0).requires_grad_();
  const sp::Tensor perturbation = sp::zeros({4, 2}).requires_grad_();
  const auto loss = [&] {
    return (run.w * (scale * input + perturbation * input) + 3 * shift).mean();
  };
  const double mean_input = (ranks() + 1) / 2.0;

  run.parallel.accumulate(loss(), 4);
  run.parallel.backward(loss(), 4);
  check_same_on_all_ranks({scale.grad(), shift.grad()});
  CHECK(scale.grad().item<double>() == doctest::Approx(2 * mean_input));
  CHECK(shift.grad().item<double>() == doctest::Approx(6));
  CHECK(input.grad().item<double>() * ranks() == doctest::Approx(2));
  CHECK(perturbation.grad().sum().item<double>() * ranks() == doctest::Approx(2 * (rank() + 1)));
  CHECK(dist::all_reduce(shift.grad()).item<double>() == doctest::Approx(6));

  // The other ranks have empty shards, and no graph.
  shift.set_grad({});
  run.parallel.backward(rank() == 0 ? loss() : sp::Tensor(), rank() == 0 ? 4 : 0);
  CHECK(shift.grad().item<double>() == doctest::Approx(3));
}

TEST_CASE("a trained leaf outside the module that is not clearly shared is an error") {
  if (is_alone()) return;
  Run run;
  const sp::Tensor unseeded = sp::full({}, rank() + 1.0).requires_grad_();
  const sp::Tensor as_wide_as_the_shard = parameter({2});
  run.optimizer.add_param_group({unseeded, as_wide_as_the_shard});
  check_refused("not every rank uses one with the same values",
                [&] { run.parallel.backward(run.loss(1) * unseeded, 2); });
  check_refused("shared or have a part for each sample",
                [&] { run.parallel.backward((run.w * as_wide_as_the_shard).sum(), 2); });
  CHECK(!run.w.grad().defined());
}

TEST_CASE("shared leaves with equal values are not taken for one another") {
  if (is_alone()) return;
  Run run;
  const sp::Tensor a = parameter({}), b = parameter({});
  run.optimizer.add_param_group({a, b});
  check_refused("not every rank uses one with the same values",
                [&] { run.parallel.backward(run.loss(1) * (rank() == 0 ? a : b), 1); });
  run.parallel.backward(rank() == 0 ? 2 * a + 5 * b : 5 * b + 2 * a, 1);
  CHECK(a.grad().item<double>() == doctest::Approx(2));
  CHECK(b.grad().item<double>() == doctest::Approx(5));
}

TEST_CASE(
    "a leaf outside the module that is trained by hand is an error if it differs between ranks") {
  if (is_alone()) return;
  const sp::Tensor unseeded = sp::full({}, rank() + 1.0).requires_grad_();
  const sp::Tensor as_wide_as_the_shard = parameter({2});
  for (const sp::Tensor& leaf : {unseeded, as_wide_as_the_shard}) {
    Run run;
    const auto pass = [&] { run.parallel.backward(run.loss(1) * leaf.sum(), 2); };
    pass();
    leaf.detach().sub_(0.1 * leaf.grad());
    check_refused("not every rank uses one with the same values", pass);
    check_refused("not every rank uses one with the same values", pass);
  }
}

TEST_CASE("an input that is refilled between passes stays an input") {
  for (const int64_t offset : {int64_t{0}, rank()}) {
    Run run;
    const sp::Tensor input = parameter({3, 2});
    for (int step = 0; step < 3; ++step) {
      input.detach().fill_(step + offset);
      input.set_grad({});
      run.parallel.backward((run.w * input).sum(1).mean(), 3);
      CHECK(input.grad().sum().item<double>() * ranks() == doctest::Approx(2));
    }
  }
}

TEST_CASE("all_reduce does not sum a shared gradient again after another wrapper's pass") {
  const sp::Tensor shift = parameter({});
  {
    Run first, second;
    first.parallel.backward(first.loss(1) + 3 * shift, 1);
    second.step();
  }
  CHECK(dist::all_reduce(shift.grad()).item<double>() == doctest::Approx(3));
}

TEST_CASE("ranks that hold differently ordered data are an error") {
  if (is_alone()) return;
  const sp::Tensor rows = sp::arange(600'000.0).view({-1, 2});
  sp::Tensor swapped = rows.clone();
  if (rank() == 1) swapped.narrow(0, 200'000, 2).copy_(rows.narrow(0, 200'000, 2).flip(0));
  check_refused("tensor 1 differs between rank 0 and rank 1", [&] {
    dist::DataLoader({rows, swapped});
  });
  CHECK(dist::DataLoader({rank() == 1 ? rows.t().contiguous().t() : rows}).size() == 300'000);

  const sp::Tensor ids = sp::arange(100) - 1;
  CHECK(dist::DataLoader(Files{ids.to_vector<int64_t>()}).size() == 100);
  const Files reversed{(rank() == 1 ? ids.flip(0) : ids).to_vector<int64_t>()};
  check_refused("tensor 1 of sample 1 differs", [&] { dist::DataLoader{reversed}; });
  Files nearly_same{sp::arange(1000).to_vector<int64_t>()};
  if (rank() == 1) std::swap(nearly_same.ids[501], nearly_same.ids[502]);
  check_refused("tensor 1 of sample 501 differs", [&] { dist::DataLoader{nearly_same}; });
}

TEST_CASE("loaders that are at different batches are an error") {
  if (is_alone()) return;
  Run run;
  dist::DataLoader loader({sp::arange(12)}, {.batch_size = 3, .shuffle = true});
  if (rank() == 1) loader.next();
  loader.next();
  check_refused("rank 1 at batch 2 of epoch 0", [&] { run.step(); });
  check_refused("of epoch 1", [&] {
    for (int epoch = 0; epoch <= (rank() == 1 ? 0 : 1); ++epoch) loader.begin();
    run.step();
  });
}

TEST_CASE("one rank may read a loader that does not shuffle for an extra epoch") {
  Run run;
  dist::DataLoader loader({sp::arange(6)}, {.batch_size = 3});
  for (int64_t i = 0; i < loader.size() && rank() == 0; ++i) loader.next();
  loader.next();
  run.step();
  CHECK(run.has_grad(1));
}
