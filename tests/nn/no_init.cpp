// Building a module without initialising it, and loading it without a copy.

#include <doctest/doctest.h>
#include <spool/spool.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <sstream>
#include <thread>

using namespace spool;
using doctest::Contains;

namespace {

template <class M, class... Arguments>
M without_init(Arguments... arguments) {
  const nn::NoInit scope;
  return M(arguments...);
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.message();
  }
  return "";
}

bool has_no_values(const Tensor& x) {
  return error_of([&] { x.to_vector<double>(); }).find("NoInit") != std::string::npos;
}

bool all_are(const Tensor& x, double value) { return (x == value).all().item<bool>(); }

/// Every layer that has weights, and the ways in which a user's module makes its own.
struct Zoo {
  Zoo() {
    own = {empty({2, 3}),
           empty_like(mask),
           rand({3}),
           randn({3}, {.requires_grad = true}),
           randn_like(mask),
           normal(0, 0.02, {3}),
           ones({3}, {.requires_grad = true}),
           zeros_like(mask, {.requires_grad = true}),
           zeros({3}).uniform_(),
           (randn({2, 3}) * 0.02).requires_grad_(),
           ((rand({300, 300}) - 0.5) / 3).to(bfloat16),
           randn({3}).mul_(2),
           cat({zeros({2}), randn({3}), ones({2})}),
           stack({randn({300, 300}), randn({300, 300})}, 1),
           nn::init::kaiming_normal_(zeros({2, 3})),
           nn::init::constant_(empty({3}), 2),
           eye(3)};
    own.back()[1].add_(randn({3}));
    nn::init::xavier_uniform_(linear.weight);
    nn::init::zeros_(linear.bias);
    linear.weight.detach()[0].zero_();
    nn::to(linear, bfloat16);
    twin = nn::clone(linear);
  }
  void visit(nn::Visitor& v) {
    v("linear", linear);
    v("twin", twin);
    v("layers", layers);
    v("lstm", lstm);
    v("gru", gru);
    v("attention", attention);
    v("cross", cross);
    v("own", own);
    v.buffer("mask", mask, false);
    v.buffer("angles", angles, false);
  }

  nn::Linear linear{3, 2};
  std::optional<nn::Linear> twin;
  nn::Sequential layers{nn::Conv1d(1, 2, 3), nn::Conv2d(1, 2, 3), nn::ConvTranspose2d(1, 2, 3),
                        nn::BatchNorm2d(2),  nn::LayerNorm(2),    nn::Embedding(4, 2, 1)};
  nn::LSTM lstm{2, 2, {.num_layers = 2, .bidirectional = true}};
  nn::GRU gru{2, 2};
  nn::MultiheadAttention attention{4, 2}, cross{4, 2, {.kdim = 3}};
  std::vector<Tensor> own;
  Tensor mask = tril(ones({3, 3}));
  Tensor angles = cos(cat({arange(2.0), arange(2.0)})).to(float64);
};

struct Tied {
  Tied(int64_t rows = 5, int64_t width = 3) : table(rows, width), head(width, rows) {
    head.weight = table.weight;
  }
  Tensor operator()(const Tensor& ids) const { return head(table(ids)); }
  void visit(nn::Visitor& v) {
    v("table", table);
    v("head", head);
  }

  nn::Embedding table;
  nn::Linear head;
};

struct Pair {
  void visit(nn::Visitor& v) {
    v("a", a);
    v("b", b);
  }
  Tensor a = zeros({4}, {.requires_grad = true});
  Tensor b = zeros({4}, {.requires_grad = true});
};

int64_t resident_bytes() {
  int64_t mapped = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

}  // namespace

TEST_CASE("under NoInit no weight is drawn, and other tensors are computed") {
  const Zoo usual;
  const Tensor before = default_generator().get_state();
  const auto zoo = without_init<Zoo>();
  CHECK(equal(default_generator().get_state(), before));
  for (const auto& entry : nn::state_dict(zoo)) {
    INFO(entry.first);
    CHECK(has_no_values(entry.second) != entry.first.ends_with("num_batches_tracked"));
  }
  CHECK(equal(zoo.mask, usual.mask));
  CHECK(equal(zoo.angles, usual.angles));

  for (const bool assign : {false, true}) {
    const auto loaded = without_init<Zoo>();
    nn::load_state_dict(loaded, nn::state_dict(usual), {.assign = assign});
    CHECK(serialize(nn::state_dict(loaded)) == serialize(nn::state_dict(usual)));
    CHECK(loaded.twin->weight.requires_grad());
    CHECK_FALSE(loaded.own[0].requires_grad());
  }
}

TEST_CASE("NoInit nests, holds for one thread, and leaves sampling and checks alone") {
  {
    const nn::NoInit outer;
    { const nn::NoInit inner; }
    CHECK(has_no_values(randn({2})));
    CHECK_THROWS_WITH(randn({2}).sum(), Contains("NoInit"));
    std::thread([] { CHECK_FALSE(has_no_values(randn({2}))); }).join();
    CHECK(all_are(bernoulli(ones({3})), 1));
    CHECK(all_are(multinomial(tensor({0.0, 1.0}), 3, true), 1));
    CHECK(randperm(4).sum().item<int64_t>() == 6);
    const Tensor x = zeros({2, 2});
    nn::init::uniform_(x[0], 3, 3);
    CHECK(x.to_vector<double>() == std::vector<double>{3, 3, 0, 0});
    CHECK_THROWS_WITH(empty({2}).data_ptr(), Contains("start from zeros"));
    CHECK_THROWS_WITH(normal(0, -1, {2}), Contains("standard deviation"));
  }
  CHECK_FALSE(has_no_values(randn({2})));
}

TEST_CASE("a weight that nothing loaded is an error, however it is read") {
  // The larger one is of a size at which ops are fused.
  for (const int64_t size : {3, 300}) {
    const auto layer = without_init<nn::Linear>(size, size);
    const Tensor w = layer.weight;
    std::ostringstream stream;
    const std::vector<std::function<void()>> reads = {
        [&] {
          layer(ones({2, size}));
        },
        [&] { w * 2; },
        [&] { w[1].sum(); },
        [&] { stream << w; },
        [&] { w.data_ptr(); },
        [&] { w[0][0].item<float>(); },
        [&] { w.to(bfloat16); },
        [&] { w.detach().add_(1); },
        [&] { w.detach()[0].zero_(); },
        [&] { serialize(nn::state_dict(layer)); },
        [&] { nn::to(layer, float64); },
        [&] { nn::clone(layer); },
        [&] { nn::load_state_dict(nn::Linear(size, size), nn::state_dict(layer)); }};
    for (size_t i = 0; i < reads.size(); ++i) {
      CAPTURE(i);
      CHECK(error_of(reads[i]).find("NoInit") != std::string::npos);
    }
    CHECK(nn::summary(layer) == nn::summary(nn::Linear(size, size)));
  }
}

TEST_CASE("a weight that a partial load left out is named, and can be initialised") {
  for (const bool assign : {false, true}) {
    const auto layer = without_init<nn::Linear>(2, 2);
    nn::load_state_dict(layer, {{"weight", ones({2, 2})}}, {.strict = false, .assign = assign});
    CHECK_THROWS_WITH(layer(ones({2})), Contains("\"bias\" was made under NoInit"));
    nn::init::ones_(layer.bias);
    CHECK(all_are(layer(ones({2})), 3));
  }
}

TEST_CASE("assign takes the state's memory and dtype, and keeps ties and optimisers") {
  const auto net = without_init<Tied>();
  optim::SGD optimizer(nn::parameters(net), {.lr = 1});
  const Tensor table = ones({5, 3}, {.dtype = bfloat16});
  const TensorMap state{{"table.weight", table},
                        {"head.weight", table.detach()},
                        {"head.bias", zeros({5}, {.dtype = bfloat16})}};
  nn::load_state_dict(net, state, {.assign = true});
  CHECK(net.head.weight.dtype() == bfloat16);
  CHECK(net.head.weight.data_ptr() == table.data_ptr());
  CHECK(nn::parameters(net).size() == 2);
  CHECK_FALSE(table.requires_grad());

  net(tensor({0})).sum().backward();
  optimizer.step();
  CHECK(all_are(net.table.weight[0], -5));
  CHECK(all_are(net.head.weight[1], 0));

  nn::load_state_dict(net, nn::state_dict(Tied()), {.assign = true});
  CHECK(net.head.bias.grad().dtype() == float32);
  CHECK(all_are(net.head.bias.grad(), 1));
}

TEST_CASE("assign keeps the module's device, and running statistics in float32") {
  TensorMap state = nn::state_dict(nn::BatchNorm1d(2));
  for (auto& [key, value] : state) {
    value = value.to(Device::cpu(), value.is_floating_point() ? float16 : value.dtype());
  }
  const auto norm = without_init<nn::BatchNorm1d>(2);
  nn::load_state_dict(norm, state, {.assign = true});
  CHECK(norm.weight.dtype() == float16);
  CHECK(norm.weight.device() == default_device());
  CHECK(norm.running_var.dtype() == float32);
  CHECK(all_are(norm.running_var, 1));
}

TEST_CASE("assign does not tie what the module keeps apart") {
  const auto stay_apart = [](const Pair& pair) {
    const Tensor b = pair.b.detach().clone();
    nn::init::constant_(pair.a, -1);
    return equal(pair.b, b);
  };
  const Tensor flat = arange(8.0);
  for (const int64_t start : {0, 3, 4}) {
    const Pair pair;
    nn::load_state_dict(pair, {{"a", flat.narrow(0, 0, 4)}, {"b", flat.narrow(0, start, 4)}},
                        {.assign = true});
    CHECK((pair.b.data_ptr() == flat[start].data_ptr()) == (start == 4));
    CHECK(stay_apart(pair));
  }
  const Pair pair;
  nn::load_state_dict(pair, {{"b", pair.a}}, {.strict = false, .assign = true});
  CHECK(stay_apart(pair));
  nn::load_state_dict(pair, {{"a", ones({1}).expand({4})}, {"b", pair.a}}, {.assign = true});
  CHECK(all_are(pair.b, -1));
  CHECK(stay_apart(pair));
}

TEST_CASE("a load that fails leaves a module as it was") {
  const auto pair = without_init<Pair>();
  const Tensor half = ones({4}, {.dtype = float16});
  const auto load_b = [&](const Tensor& b) {
    nn::load_state_dict(pair, {{"a", half}, {"b", b}}, {.assign = true});
  };
  CHECK_THROWS_WITH(load_b(ones({5})), Contains("misshapen"));
  CHECK_THROWS_WITH(load_b(arange(4)), Contains("b requires grad"));
  CHECK_THROWS_WITH(load_b(pair.a), Contains("b was made under NoInit"));
  CHECK(pair.a.dtype() == float32);
  CHECK(has_no_values(pair.a));

  Pair parts;
  parts.b = parts.a * 2;
  const TensorMap state{{"a", half}, {"b", half}};
  CHECK_THROWS_WITH(nn::load_state_dict(parts, state, {.assign = true}), Contains("recorded op"));
  parts.b = without_init<nn::Linear>(4, 2).weight.detach()[0];
  CHECK_THROWS_WITH(nn::load_state_dict(parts, state), Contains("set .assign"));
  CHECK(all_are(parts.a, 0));
}

TEST_CASE("the keys of a large tied weight are compared to the last element") {
  const auto net = without_init<Tied>(1000, 300);
  const TensorMap state{{"table.weight", ones({1000, 300})},
                        {"head.weight", ones({1000, 300})},
                        {"head.bias", zeros({1000})}};
  CHECK_NOTHROW(nn::load_state_dict(net, state));
  state.at("head.weight")[999][299].fill_(2);
  CHECK_THROWS_WITH(nn::load_state_dict(net, state, {.assign = true}), Contains("tied"));
}

TEST_CASE("a checkpoint's parts may be made under NoInit") {
  const std::string path =
      std::filesystem::temp_directory_path() / ("spool-no-init-" + std::to_string(getpid()));
  const nn::Linear model(2, 2), average(2, 2);
  nn::save_checkpoint(path, model, {{"average", average}});
  const auto part = without_init<nn::Linear>(2, 2);
  CHECK_THROWS_WITH(nn::load_checkpoint(path, nn::Linear(3, 3), {{"average", part}}),
                    Contains("misshapen"));
  CHECK(has_no_values(part.weight));
  nn::load_checkpoint(path, without_init<nn::Linear>(2, 2), {{"average", part}}, {.assign = true});
  CHECK(equal(part.weight, average.weight));
  std::filesystem::remove(path);
}

TEST_CASE("a run that is resumed with assign goes on bit for bit, in the checkpoint's dtype") {
  const std::string path =
      std::filesystem::temp_directory_path() / ("spool-assign-" + std::to_string(getpid()));
  for (const DType dtype : {bfloat16, float32, float64}) {
    CAPTURE(dtype);
    const Tensor x = randn({8, 4}).to(dtype);
    const auto step = [&](const nn::Linear& layer, optim::Adam& optimizer) {
      optimizer.zero_grad();
      layer(x).square().sum().backward();
      optimizer.step();
      return serialize(nn::state_dict(layer));
    };
    const nn::Linear layer(4, 3);
    nn::to(layer, dtype);
    optim::Adam optimizer(nn::parameters(layer));
    step(layer, optimizer);
    nn::save_checkpoint(path, layer, {{"optimizer", optimizer}});

    const auto resumed = without_init<nn::Linear>(4, 3);
    optim::Adam resumed_optimizer(nn::parameters(resumed));
    nn::load_checkpoint(path, resumed, {{"optimizer", resumed_optimizer}}, {.assign = true});
    CHECK((step(resumed, resumed_optimizer) == step(layer, optimizer)));
  }
  std::filesystem::remove(path);
}

TEST_CASE("NoInit and assign add no resident memory to the state's") {
  if (std::getenv("SPOOL_GUARD_MEMORY") != nullptr || !default_device().is_cpu()) {
    MESSAGE("skipped: guarded memory is filled, and a GPU's is not the process's");
    return;
  }
  constexpr int64_t rows = 8192;
  constexpr int64_t width = 2048;
  const Tensor table = ones({rows, width}, {.dtype = bfloat16});
  const TensorMap state{
      {"table.weight", table}, {"head.weight", table}, {"head.bias", zeros({rows})}};
  table.wait_to_read();
  empty_cache();
  const int64_t before = resident_bytes();
  REQUIRE(before > 0);
  const auto net = without_init<Tied>(rows, width);
  nn::load_state_dict(net, state, {.assign = true});
  // One copy of the table would be more. A sanitizer's own records take half as much.
  CHECK(resident_bytes() - before < table.numel() * table.element_size() * 3 / 4);
}
