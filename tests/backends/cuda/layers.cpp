#include <spool/spool.h>

#include "tests/backends/cuda/compare.h"

using namespace spool;
using namespace spool::test;

namespace {

struct Layer {
  const char* name;
  nn::Sequential module;
  Shape input;
};

/// A layer whose call is not one tensor to one tensor.
template <class Inner>
struct Called {
  Inner inner;
  Tensor (*call)(const Inner&, const Tensor&);

  Tensor operator()(const Tensor& x) const { return call(inner, x); }
  void visit(nn::Visitor& v) { v("inner", inner); }
};

template <class Recurrent>
Called<Recurrent> recurrent() {
  return {Recurrent(4, 3, {.num_layers = 2, .dropout = 0.2, .bidirectional = true}),
          [](const Recurrent& layer, const Tensor& x) { return layer(x).output; }};
}

std::vector<Layer> layers() {
  using namespace nn;
  const Shape lines = {2, 4, 4};
  const Shape planes = {2, 4, 4, 4};
  const Shape volumes = {2, 4, 3, 4, 4};
  const TransformerLayerOptions small = {.dim_feedforward = 6};
  return {
      {"lines",
       Sequential{Conv1d(4, 4, 3, {.padding = 1}), BatchNorm1d(4), ConvTranspose1d(4, 4, 2),
                  InstanceNorm1d(4), Dropout1d(0.2), MaxPool1d(2, {.stride = 1}),
                  AvgPool1d(2, {.stride = 1}), AdaptiveAvgPool1d(4), AdaptiveMaxPool1d(3)},
       lines},
      {"planes",
       Sequential{Conv2d(4, 4, 3, {.padding = 1}), BatchNorm2d(4), ConvTranspose2d(4, 4, 2),
                  InstanceNorm2d(4, {.track_running_stats = true}), GroupNorm(2, 4), Dropout2d(0.2),
                  PixelShuffle(2), MaxPool2d(2), Upsample({.size = {8, 8}}), AvgPool2d(2),
                  PixelUnshuffle(2), AdaptiveAvgPool2d(3), AdaptiveMaxPool2d(2)},
       planes},
      {"volumes",
       Sequential{Conv3d(4, 4, 3, {.padding = 1}), BatchNorm3d(4), ConvTranspose3d(4, 4, 2),
                  InstanceNorm3d(4), Dropout3d(0.2), MaxPool3d(2, {.stride = 1}),
                  AvgPool3d(2, {.stride = 1}), AdaptiveAvgPool3d(3), AdaptiveMaxPool3d(2)},
       volumes},
      {"rows",
       Sequential{Linear(4, 4), PReLU(4), LayerNorm(4), GELU(), RMSNorm(4), RotaryEmbedding(),
                  SiLU(), ELU(), LeakyReLU(), Dropout(0.2), Tanh(), Softmax(1), Flatten(),
                  Sigmoid(), ReLU(), LogSoftmax(1)},
       lines},
      {"recurrent layers",
       Sequential{recurrent<RNN>(), Linear(6, 4), recurrent<GRU>(), Linear(6, 4),
                  recurrent<LSTM>()},
       lines},
      {"a transformer",
       Sequential{TransformerEncoder(TransformerEncoderLayer(4, 2, small), 2),
                  Called<TransformerDecoder>{
                      TransformerDecoder(TransformerDecoderLayer(4, 2, small), 1),
                      [](const TransformerDecoder& layer, const Tensor& x) { return layer(x, x); }},
                  Called<MultiheadAttention>{MultiheadAttention(4, 2),
                                             [](const MultiheadAttention& layer, const Tensor& x) {
                                               return layer(x, x, x).output;
                                             }}},
       lines}};
}

}  // namespace

TEST_CASE("layers: each trains as on the CPU, and never waits for the GPU") {
  manual_seed(0);
  for (Layer& layer : layers()) {
    INFO(std::string(layer.name));
    nn::to(layer.module, float64);
    nn::Sequential moved = nn::clone(layer.module);
    nn::to(moved, gpu);
    const auto train = [](const nn::Sequential& module, const Tensor& input) {
      manual_seed(1);
      const Tensor x = input.detach().requires_grad_();
      const Tensor y = module(x);
      y.sin().sum().backward();
      Tensors all = {y.detach().flatten(), x.grad().flatten()};
      for (const Tensor& parameter : nn::parameters(module))
        all.push_back(parameter.grad().flatten());
      return cat(all);
    };
    const Tensor x = sample(layer.input, float64);
    const Tensor there = x.to(gpu);

    // Any wait, or any copy to the host, would throw this fault.
    index_select(there, 0, tensor({99}).to(gpu));
    Tensor got;
    CHECK(error_from([&] { got = train(moved, there); }) == "");
    CHECK_MENTIONS(error_from(wait_all), "index 99");
    check_same(got, train(layer.module, x), 1e-10);
  }
}
