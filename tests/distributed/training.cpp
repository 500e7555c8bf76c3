#include <cmath>

#include "support.h"
#include "tests/support/device.h"

namespace {

namespace nn = sp::nn;

/// It has a tied, a frozen and an unused parameter, and one that only some samples reach.
struct Net {
  nn::Linear first{4, 6};
  nn::Linear second{6, 6};
  nn::Linear tied = second;
  nn::Linear frozen{6, 6};
  nn::Linear unused{2, 2};
  nn::Linear rare{4, 3};
  nn::Linear last{6, 3};

  explicit Net(sp::DType dtype = sp::float64) {
    nn::to(*this, sp::test::test_device(), dtype);
    nn::requires_grad_(frozen, false);
  }
  sp::Tensor operator()(const sp::Tensor& x) const {
    const sp::Tensor y = last(tied(frozen(second(first(x).tanh()).tanh())).tanh());
    const sp::Tensor is_rare = x.narrow(1, 0, 1) > 0.9;
    return is_rare.any().item<bool>() ? y + is_rare * rare(x) : y;
  }
  void visit(nn::Visitor& v) {
    v("first", first);
    v("second", second);
    v("tied", tied);
    v("frozen", frozen);
    v("unused", unused);
    v("rare", rare);
    v("last", last);
  }
};

struct Settings {
  sp::DType dtype = sp::float64;
  double tolerance = 1e-12;
  dist::DataParallelOptions options = {};
  int passes_in_a_step = 1;
  bool accumulates = false;
};

/// Trains on shards, and beside that as one process would. 22 samples in batches of 7 leave a last
/// batch of one, so all ranks but the first then have an empty shard.
void check_training(const Settings& config) {
  sp::manual_seed(1);
  const sp::Tensor X = sp::randn({22, 4}).to(sp::test::test_device(), config.dtype);
  const sp::Tensor y = sp::randint(0, 3, {22}).to(X.device());
  Net alone(config.dtype);
  Net net = rank() == 0 ? nn::clone(alone) : Net(config.dtype);
  const sp::Tensor start = alone.first.weight.detach().clone();

  dist::DataParallel parallel(net, config.options);
  const nn::DataLoaderOptions batching{.batch_size = 7, .shuffle = true, .seed = 5};
  dist::DataLoader shards({X, y}, batching);
  nn::DataLoader batches({X, y}, batching);
  // With weight decay, a zero gradient differs from none.
  const sp::optim::SGDOptions settings{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.1};
  sp::optim::SGD optimizer(nn::parameters(net), settings);
  sp::optim::SGD alone_optimizer(nn::parameters(alone), settings);

  for (int step = 0; step < 8; ++step) {
    if (step == 5) {
      for (Net* each : {&net, &alone}) {
        nn::requires_grad_(each->frozen, true);
        nn::requires_grad_(each->last, false);
      }
    }
    optimizer.zero_grad();
    alone_optimizer.zero_grad();
    for (int pass = 1; pass <= config.passes_in_a_step; ++pass) {
      const auto [inputs, labels] = batches.next();
      const sp::Tensor expected = sp::cross_entropy(alone(inputs), labels);
      expected.backward();

      const auto [own_inputs, own_labels] = shards.next();
      const sp::Tensor loss = sp::cross_entropy(net(own_inputs), own_labels);
      const double mean = config.accumulates && pass < config.passes_in_a_step
                              ? parallel.accumulate(loss, own_labels.numel())
                              : parallel.backward(loss, own_labels.numel());
      CHECK(std::abs(mean - expected.item<double>()) <= config.tolerance);
    }
    CHECK(net.rare.weight.grad().defined() == alone.rare.weight.grad().defined());
    optimizer.step();
    alone_optimizer.step();
  }

  const sp::TensorMap expected = nn::state_dict(alone);
  for (const auto& entry : nn::state_dict(net)) {
    INFO(entry.first);
    CHECK((entry.second - expected.at(entry.first)).abs().max().item<double>() <= config.tolerance);
  }
  CHECK((alone.first.weight - start).abs().max().item<double>() > 0.08);
  CHECK(!net.unused.weight.grad().defined());
  check_same_on_all_ranks(nn::parameters(net));
}

}  // namespace

TEST_CASE("the ranks reach the weights of one process") {
  check_training({});
  check_training({.options = {.bucket_cap_mb = 0}});
  check_training({.options = {.bucket_cap_mb = 3e-4}});
  check_training({.dtype = sp::float32, .tolerance = 1e-5});
  check_training({.dtype = sp::float16, .tolerance = 1e-2});
  check_training({.dtype = sp::bfloat16, .tolerance = 4e-2});
}

TEST_CASE("gradients add up over several passes") {
  check_training({.passes_in_a_step = 3});
  check_training({.options = {.bucket_cap_mb = 0}, .passes_in_a_step = 3, .accumulates = true});
}

TEST_CASE("parameters of mixed dtypes, shapes and layouts") {
  const sp::Tensor transposed = sp::ones({3, 2}).t().detach().requires_grad_();
  Tensors module{{parameter({}, sp::float64), parameter({0, 2}), parameter({5}, sp::bfloat16),
                  rank() == 0 ? transposed : parameter({2, 3}), sp::arange(3)}};
  dist::DataParallel parallel(module);
  const sp::Tensor ramp = sp::arange(6.0).view({2, 3});
  const std::vector<sp::Tensor>& p = module.list;
  parallel.backward((p[0] + p[1].sum() + p[2].sum() + (p[3] * ramp).sum()) * (2 * rank() + 1), 1);
  CHECK(p[0].grad().item<double>() == doctest::Approx(ranks()));
  CHECK(p[1].grad().shape() == sp::Shape{0, 2});
  CHECK(sp::allclose(p[2].grad(), sp::full_like(p[2], ranks()), {.rtol = 0.02}));
  CHECK(sp::allclose(p[3].grad(), ramp * ranks()));
  CHECK(p[3].grad().strides() == p[3].strides());
}

TEST_CASE("ranks may use their parameters in any order, or not at all") {
  Tensors module{{parameter({}), parameter({}), parameter({})}};
  dist::DataParallel parallel(module, {.bucket_cap_mb = 0});
  sp::Tensor loss = sp::full({}, 2.0);
  for (int64_t i = 0; i < 3; ++i) loss = loss * module.list[(i + rank()) % 3];
  parallel.backward(loss, rank() + 1);
  for (const sp::Tensor& p : module.list) CHECK(p.grad().item<double>() == doctest::Approx(2));

  const sp::Tensor p = module.list[1];
  nn::zero_grad(module);
  parallel.backward(rank() == 0 ? p : sp::ones({}), 1);
  CHECK(p.grad().item<double>() * ranks() == doctest::Approx(1));

  nn::zero_grad(module);
  const bool is_last = rank() == ranks() - 1;
  CHECK(parallel.backward(is_last ? 3 * p : sp::Tensor(), is_last ? 0.5 : 0) == 3);
  CHECK(p.grad().item<double>() == 3);

  nn::zero_grad(module);
  CHECK(std::isnan(parallel.backward({}, 0)));
  CHECK(!p.grad().defined());
}

TEST_CASE("a parameter that is read through views and written windows") {
  Tensors module{{sp::arange(8.0).requires_grad_()}};
  const auto loss_of = [](const sp::Tensor& w) {
    sp::Tensor rows = sp::zeros({3, 4});
    const sp::Tensor head = w.narrow(0, 0, 6);
    for (int64_t i = 0; i < 3; ++i) rows[i] = head.narrow(0, i, 4).sin();
    return (rows * w.view({2, 4})[1]).sum() * w[0].cos();
  };
  const sp::Tensor w = module.list[0];
  const sp::Tensor expected = sp::grad(loss_of(w), {w})[0];
  dist::DataParallel(module).backward(loss_of(w), 1);
  CHECK(sp::allclose(w.grad(), expected, {.atol = 1e-5}));
}

TEST_CASE("hooks, retained graphs and leaves outside the module") {
  Tensors module{{parameter({})}};
  const sp::Tensor w = module.list[0];
  const sp::Tensor shared = parameter({});
  dist::DataParallel parallel(module);
  w.register_hook([](const sp::Tensor& grad) { return 10 * grad; });
  const sp::Tensor loss = w * shared;
  parallel.backward(loss, 1, {.retain_graph = true});
  parallel.backward(loss, 1);
  CHECK(w.grad().item<double>() == doctest::Approx(20));
  CHECK(shared.grad().item<double>() == doctest::Approx(2));
}

TEST_CASE("buffers follow rank 0") {
  struct Normed {
    nn::BatchNorm1d norm{2};
    sp::Tensor constant = sp::ones({1}).expand({2});
    sp::Tensor rebound = sp::full({}, rank());
    void visit(nn::Visitor& v) {
      v("norm", norm);
      v.buffer("constant", constant);
      v.buffer("rebound", rebound, false);
    }
  };
  for (const bool broadcasts : {true, false}) {
    Normed net;
    dist::DataParallel parallel(net, {.broadcast_buffers = broadcasts});
    CHECK(net.rebound.item<int64_t>() == 0);
    net.rebound = net.rebound + rank();
    const sp::Tensor x = sp::tensor({{1.0, 1.0}, {3.0, 3.0}}) + 10 * rank();
    parallel.backward((net.norm(x) * net.constant).mean(), 2);
    const int64_t source = broadcasts ? 0 : rank();
    CHECK(net.norm.running_mean[0].item<double>() == doctest::Approx(0.2 + source));
    CHECK(net.rebound.item<int64_t>() == source);
  }
}

TEST_CASE("a pass that would not be averaged is refused") {
  Tensors module{{parameter({})}};
  const sp::Tensor w = module.list[0];
  {
    dist::DataParallel parallel(module);
    check_refused("would not be averaged", [&] { (2 * w).backward(); });
    CHECK(!w.grad().defined());
    // A gradient penalty.
    parallel.backward(sp::grad(w.pow(3), {w}, {.create_graph = true})[0], 1);
    CHECK(w.grad().item<double>() == doctest::Approx(6));
  }
  (2 * w).backward();
  CHECK(w.grad().item<double>() == doctest::Approx(8));
}

TEST_CASE("bad arguments of DataParallel") {
  Tensors module{{parameter({2})}};
  const sp::Tensor w = module.list[0];
  check_refused("bucket_cap_mb is -1", [&] { dist::DataParallel(module, {.bucket_cap_mb = -1}); });
  dist::DataParallel parallel(module);
  check_refused("samples is -1", [&] { parallel.backward(w.sum(), -1); });
  check_refused("samples is nan", [&] { parallel.backward(w.sum(), NAN); });
  check_refused("the loss is float32 [2]", [&] { parallel.backward(w, 2); });
  check_refused("the loss is undefined", [&] { parallel.accumulate({}, 2); });
  check_refused("create_graph", [&] { parallel.backward(w.sum(), 2, {.create_graph = true}); });
  check_refused("no rank's loss requires grad", [&] { parallel.backward(sp::ones({}), 2); });
  CHECK(!w.grad().defined());
}

TEST_CASE("modules that differ between ranks") {
  if (ranks() == 1) {
    MESSAGE("skipped: it takes two ranks");
    return;
  }
  const bool odd = rank() == 1;
  nn::Linear wider(2, odd ? 4 : 3);
  check_refused("rank 1 has \"weight\" as float32 [4, 2]", [&] { dist::DataParallel{wider}; });
  nn::Linear unbiased(2, 3, !odd);
  check_refused("\"bias\" as float32 [3], but rank 1 has nothing more",
                [&] { dist::DataParallel{unbiased}; });

  nn::Linear net(2, 3);
  dist::DataParallel parallel(net);
  const sp::Tensor loss = net(sp::ones({1, 2})).sum();
  check_refused("rank 1 is at DataParallel::accumulate",
                [&] { odd ? parallel.accumulate(loss, 1) : parallel.backward(loss, 1); });
  net.bias.requires_grad_(!odd);
  check_refused("rank 1 has \"bias\" as float32 [3], frozen", [&] { parallel.backward(loss, 1); });
}

TEST_CASE("training inside an AsyncScope") {
  const sp::AsyncScope async;
  check_training({.options = {.bucket_cap_mb = 0}, .passes_in_a_step = 2, .accumulates = true});
}
