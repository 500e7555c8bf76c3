// Each layer against PyTorch's: keys, shapes, outputs, gradients and buffers. See make_fixtures.py.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include "tests/support/device.h"
#include "tests/support/fixture_path.h"

using namespace spool;
using namespace spool::nn;

namespace {

using Tensors = std::vector<Tensor>;

TensorMap fixture(const std::string& prefix) {
  static const TensorMap file = load(spool::test::fixture_path(LAYER_FIXTURES));
  TensorMap part;
  for (const auto& [key, tensor] : file) {
    if (key.starts_with(prefix)) part.insert(key.substr(prefix.size()), tensor);
  }
  return part;
}

void check_all(const std::string& prefix, const TensorMap& got) {
  CAPTURE(prefix);
  const TensorMap expected = fixture(prefix);
  CHECK(got.size() == expected.size());
  for (const auto& entry : got) {
    CAPTURE(entry.first);
    REQUIRE(entry.second.shape() == expected.at(entry.first).shape());
    CHECK(allclose(entry.second.to(Device::cpu()), expected.at(entry.first), {1e-4, 1e-5}));
  }
}

void check_call(const std::string& name, ModuleRef layer,
                const std::function<Tensors(const Tensors&)>& call) {
  to(layer, test::test_device());
  load_state_dict(layer, fixture(name + "/before/"));
  TensorMap leaves = named_parameters(layer);
  const TensorMap given = fixture(name + "/in/");
  Tensors inputs;
  for (size_t i = 0; i < given.size(); ++i) {
    const Tensor x = given.at(std::to_string(i)).to(test::test_device()).clone();
    if (x.is_floating_point()) leaves.insert(std::to_string(i), x.requires_grad_());
    inputs.push_back(x);
  }

  const Tensors outputs = call(inputs);
  Tensors sums;
  for (const Tensor& y : outputs) sums.push_back(y.sin().sum());
  stack(sums).sum().backward();
  for (auto& leaf : leaves) leaf.second = leaf.second.grad();
  check_all(name + "/out/", outputs);
  check_all(name + "/grad/", leaves);
  check_all(name + "/after/", named_buffers(layer));
}

template <class L>
void check_layer(const std::string& name, L layer, bool training = true) {
  train(layer, training);
  check_call(name, layer, [&](const Tensors& x) { return Tensors{layer(x[0])}; });
}

template <class L>
void check_recurrent(const std::string& name, L layer) {
  check_call(name, layer, [&](const Tensors& x) {
    const RNNResult result = layer(x[0], x.size() > 1 ? x[1] : Tensor());
    return Tensors{result.output, result.state};
  });
}

}  // namespace

TEST_CASE("feed-forward layers match PyTorch") {
  check_layer("linear", Linear(3, 2));
  check_layer("conv1d", Conv1d(4, 2, 3, {.stride = 2, .padding = 2, .dilation = 2, .groups = 2}));
  check_layer("conv2d", Conv2d(2, 3, {3, 2}, {.stride = {1, 2}, .padding = {1, 0}}));
  check_layer(
      "conv_transpose2d",
      ConvTranspose2d(
          4, 2, 2, {.stride = 2, .padding = 1, .output_padding = 2, .groups = 2, .dilation = 3}));
  check_layer("batch_norm1d", BatchNorm1d(3, {.momentum = none}));
  check_layer("batch_norm2d", BatchNorm2d(3));
  check_layer("batch_norm_eval", BatchNorm2d(3, {.eps = 0.1}), false);
  check_layer("batch_norm_plain", BatchNorm1d(3, {.affine = false, .track_running_stats = false}),
              false);
  check_layer("layer_norm", LayerNorm{{2, 3}});
  check_layer("embedding", Embedding(4, 2, -1));
  check_layer("max_pool", MaxPool2d(3, {2, 1, {1, 2}, true}));
  check_layer("avg_pool", AvgPool2d(3, {2, 1, true}));
  check_layer("avg_pool_inside", AvgPool1d(3, {2, 1, true, false}));
  check_layer("adaptive_pool", AdaptiveAvgPool2d({3, 4}));
  check_layer(
      "sequential",
      Sequential{Conv2d(1, 2, 2), Tanh(), MaxPool2d(2), Flatten(),
                 Sequential{Linear(8, 3), GELU(), LeakyReLU(0.2), ELU(), SiLU()}, LogSoftmax(1)});
  check_layer("im2col", Sequential{[](const Tensor& x) {
                return im2col(x, {2, 3}, {{2, 1}, 1, 2});
              }});
  check_layer("col2im", Sequential{[](const Tensor& x) {
                return col2im(x, {3, 4}, 2, {1, {0, 1}});
              }});
}

TEST_CASE("recurrent layers match PyTorch") {
  check_recurrent("rnn", RNN(2, 3));
  check_recurrent("rnn_relu", RNN(2, 2, {2, RNNNonlinearity::relu, false}));
  check_recurrent("gru", GRU(3, 2, {.num_layers = 2, .batch_first = true, .bidirectional = true}));
  const LSTM lstm(3, 2, {.num_layers = 2, .bidirectional = true});
  check_call("lstm", lstm, [&](const Tensors& x) {
    const auto [output, state] = lstm(x[0], {x[1], x[2]});
    return Tensors{output, state.h, state.c};
  });
}

TEST_CASE("MultiheadAttention matches PyTorch") {
  const MultiheadAttention self(4, 2, {.batch_first = true});
  check_call("self_attention", self, [&](const Tensors& x) {
    return Tensors{self(x[0], x[0], x[0], {.need_weights = false, .is_causal = true}).output};
  });
  const MultiheadAttention cross(4, 2, {.kdim = 3, .vdim = 2});
  check_call("cross_attention", cross, [&](const Tensors& x) {
    const auto [output, weights] =
        cross(x[0], x[1], x[2], {.key_padding_mask = x[3], .attn_mask = x[4]});
    return Tensors{output, weights};
  });
  const MultiheadAttention unbatched(4, 2, {.bias = false});
  check_call("unbatched_attention", unbatched, [&](const Tensors& x) {
    const auto [output, weights] =
        unbatched(x[0], x[1], x[1], {.attn_mask = x[2], .average_attn_weights = false});
    return Tensors{output, weights};
  });
}
