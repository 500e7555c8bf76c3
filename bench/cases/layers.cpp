// The layers group: each layer at its shapes in real models, as "inference" at batch 1 and as
// "training", which is the forward and backward passes on a batch. And the decode group.

#include <cmath>

#include "../harness.h"

namespace bench {
namespace {

using T = const Tensor&;

/// A layer with its inputs made. `leaves` holds those that get a gradient in training.
struct Builder {
  Tensor keep(const Tensor& values) {
    if (!training) return values;
    return leaves.emplace_back(values.detach().requires_grad_(true));
  }
  Tensor activations(const Sizes& shape) { return keep(input(shape)); }
  /// Channels last, as both libraries' convolutions prefer and leave them.
  Tensor images(int64_t channels, int64_t side) {
    return keep(input({batch, sized(side), sized(side), channels}).permute({0, 3, 1, 2}));
  }
  Tensor weight(const Sizes& shape) {
    int64_t fan_in = 1;
    for (size_t i = 1; i < shape.size(); ++i) fan_in *= shape[i];
    const Tensor w = input(shape, 1 / std::sqrt(static_cast<double>(fan_in)));
    // spool's layers keep a weight row-major, and libtorch is fastest with its channels last.
    return keep(EITHER(w, w.dim() == 4 ? w.contiguous(at::MemoryFormat::ChannelsLast) : w));
  }
  Tensor bias(int64_t size) { return keep(input({size}, 0.1)); }
  Tensor gain(int64_t size) { return keep(input({size}, 0.1) + 1); }

  bool training;
  int64_t batch;
  Tensors leaves = {};
};

using Layer = std::function<Step(Builder&)>;

void add_layer(const std::string& name, int64_t training_batch, const Layer& layer,
               Result result = Result::exact) {
  const double tolerance = result == Result::exact ? 0 : 2e-2;
  add_case_of_many(
      "layers/" + name + "/inference",
      [=] {
        Builder make = {false, 1};
        return [forward = layer(make)] {
          const NoGrad no_grad;
          return Tensors{forward()};
        };
      },
      result, tolerance);
  add_case_of_many(
      "layers/" + name + "/training",
      [=] {
        Builder make = {true, training_batch};
        const Step forward = layer(make);
        return [forward, leaves = make.leaves, seed = Tensor()]() mutable {
          const Tensor y = forward();
          // The gradient arrives in the layout of the result.
          if (!seed.defined()) seed = lib::empty_like(y).copy_(input({y.numel()}).view_as(y));
          Tensors results = table::gradients(y, leaves, seed);
          results.push_back(y);
          return results;
        };
      },
      result, tolerance);
}

/// Applies `op` to images.
Layer on_images(int64_t channels, int64_t side, Tensor (*op)(T)) {
  return [=](Builder& make) { return [op, x = make.images(channels, side)] { return op(x); }; };
}

/// Applies `op` to a batch of tensors of `shape`.
Layer on_batch(const Sizes& shape, Tensor (*op)(T)) {
  return [=](Builder& make) {
    Sizes batched = scaled(shape);
    batched.insert(batched.begin(), make.batch);
    return [op, x = make.activations(batched)] { return op(x); };
  };
}

struct Window {
  int64_t size;
  int64_t stride = 1;
  int64_t groups = 1;
};

Layer conv(int64_t in, int64_t out, int64_t side, Window window) {
  return [=](Builder& make) {
    const Tensor x = make.images(in, side);
    // The pixels of a first layer need no gradient.
    if (in == 3) make.leaves.clear();
    const Tensor w = make.weight({out, in / window.groups, window.size, window.size});
    const int64_t padding = window.size % 2 == 1 ? window.size / 2 : 0;
    return [=, x = in == 3 ? x.detach() : x] {
      return EITHER(spool::conv2d(x, w, {}, {window.stride, padding, 1, window.groups}),
                    torch::conv2d(x, w, {}, window.stride, padding, 1, window.groups));
    };
  };
}

Layer conv_over_time(int64_t in, int64_t out, int64_t length, int64_t stride) {
  return [=](Builder& make) {
    const Tensor x = make.activations({make.batch, in, sized(length)});
    const Tensor w = make.weight({out, in, 3});
    return [=, b = make.bias(out)] {
      return EITHER(spool::conv1d(x, w, b, {stride, 1}), torch::conv1d(x, w, b, stride, 1));
    };
  };
}

Layer upsampling_conv(int64_t in, int64_t out, int64_t side, int64_t size) {
  return [=](Builder& make) {
    const Tensor x = make.images(in, side);
    const Tensor w = make.weight({in, out, size, size});
    const int64_t padding = size / 2 - 1;
    return [=, b = make.bias(out)] {
      return EITHER(spool::conv_transpose2d(x, w, b, {2, padding}),
                    torch::conv_transpose2d(x, w, b, 2, padding));
    };
  };
}

Layer batch_norm(int64_t channels, int64_t side) {
  return [=](Builder& make) {
    const Tensor x = make.images(channels, side);
    const Tensor w = make.gain(channels);
    const Tensor b = make.bias(channels);
    const Tensor mean = input({channels}, 0.1);
    const Tensor var = input({channels}, 0.1) + 1;
    return [=, training = make.training] {
      return EITHER(spool::batch_norm(x, mean, var, w, b, {.training = training}),
                    torch::batch_norm(x, w, b, mean, var, training, 0.1, 1e-5, true));
    };
  };
}

Layer linear(int64_t tokens, int64_t in, int64_t out, bool biased = true) {
  return [=](Builder& make) {
    const Tensor x = make.activations({make.batch, sized(tokens), in});
    const Tensor w = make.weight({out, in});
    return [=, b = biased ? make.bias(out) : Tensor()] { return lib::linear(x, w, b); };
  };
}

Layer layer_norm(int64_t tokens, int64_t width) {
  return [=](Builder& make) {
    const Tensor x = make.activations({make.batch, sized(tokens), width});
    const Tensor w = make.gain(width);
    return [=, b = make.bias(width)] { return lib::layer_norm(x, {width}, w, b); };
  };
}

Layer rms_norm(int64_t tokens, int64_t width) {
  return [=](Builder& make) {
    const Tensor x = make.activations({make.batch, sized(tokens), width});
    return [=, w = make.gain(width)] {
      return EITHER(x * rsqrt(mean(square(x), -1, true) + 1e-5) * w,
                    torch::rms_norm(x, {width}, w, 1e-5));
    };
  };
}

Layer swiglu(int64_t tokens, int64_t width) {
  return [=](Builder& make) {
    const Tensor gate = make.activations({make.batch, sized(tokens), width});
    return [=, up = make.activations({make.batch, sized(tokens), width})] {
      return lib::silu(gate) * up;
    };
  };
}

Layer embedding(int64_t tokens, int64_t vocabulary, int64_t width) {
  return [=](Builder& make) {
    const Tensor w = make.weight({vocabulary, width});
    return [=, ids = indices({make.batch, sized(tokens)}, vocabulary)] {
      return EITHER(spool::embedding(ids, w), torch::embedding(w, ids));
    };
  };
}

Layer token_loss(int64_t tokens, int64_t vocabulary) {
  return [=](Builder& make) {
    const Tensor logits = make.activations({make.batch * sized(tokens), vocabulary});
    return
        [=, y = indices({logits.size(0)}, vocabulary)] { return bench::cross_entropy(logits, y); };
  };
}

Layer dropout(int64_t tokens, int64_t width) {
  return [=](Builder& make) {
    // It stays on at batch 1, where it would otherwise do nothing.
    return [x = make.activations({make.batch, sized(tokens), width})] {
      return lib::dropout(x, 0.1, true);
    };
  };
}

Layer attention(int64_t heads, int64_t queries, int64_t keys, bool causal = false,
                int64_t width = 64) {
  return [=](Builder& make) {
    // The heads are split from the features, as a projection leaves them.
    const auto heads_of = [&](int64_t tokens) {
      return make.keep(input({make.batch, sized(tokens), heads, width}).transpose(1, 2));
    };
    const Tensor q = heads_of(queries);
    const Tensor k = heads_of(keys);
    return [=, v = heads_of(keys)] {
      return EITHER(spool::scaled_dot_product_attention(q, k, v, {.is_causal = causal}),
                    torch::scaled_dot_product_attention(q, k, v, {}, 0, causal));
    };
  };
}

Layer self_attention(int64_t tokens, int64_t width, int64_t heads) {
  return [=](Builder& make) {
    const Tensor x = make.activations({make.batch, sized(tokens), width});
    const Tensor w_in = make.weight({3 * width, width});
    const Tensor b_in = make.bias(3 * width);
    const Tensor w_out = make.weight({width, width});
    const Tensor b_out = make.bias(width);
#ifdef BENCH_LIBTORCH
    // What Python's module does. The one in libtorch's C++ API lacks the fused attention.
    return [=] {
      Tensors qkv = torch::linear(x, w_in, b_in).chunk(3, 2);
      for (Tensor& part : qkv) part = part.unflatten(2, {heads, width / heads}).transpose(1, 2);
      const Tensor y = torch::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2]);
      return torch::linear(y.transpose(1, 2).flatten(2), w_out, b_out);
    };
#else
    spool::nn::MultiheadAttention layer(width, heads, {.batch_first = true});
    layer.in_proj_weight = w_in;
    layer.in_proj_bias = b_in;
    layer.out_proj.weight = w_out;
    layer.out_proj.bias = b_out;
    return [=] { return layer(x, x, x, {.need_weights = false}).output; };
#endif
  };
}

/// The value is the number of gates.
enum class Cell { rnn = 1, gru = 3, lstm = 4 };

Layer recurrent(Cell cell, int64_t steps, int64_t in, int64_t hidden, int64_t layers = 1) {
  return [=](Builder& make) -> Step {
    const Tensor x = make.activations({sized(steps), make.batch, in});
    const int64_t rows = static_cast<int64_t>(cell) * hidden;
    Tensors w;
    for (int64_t i = 0; i < layers; ++i) {
      w.insert(w.end(), {make.weight({rows, i == 0 ? in : hidden}), make.weight({rows, hidden}),
                         make.bias(rows), make.bias(rows)});
    }
#ifdef BENCH_LIBTORCH
    if (at::cudnn_is_acceptable(x)) {
      // As PyTorch's modules do, or cuDNN would gather the weights at each call.
      const NoGrad no_grad;
      const int64_t mode = cell == Cell::lstm ? 2 : cell == Cell::gru ? 3 : 1;
      at::_cudnn_rnn_flatten_weight(w, 4, in, mode, hidden, 0, layers, false, false);
    }
    return [=, h = x.new_zeros({layers, make.batch, hidden}), train = make.training] {
      if (cell == Cell::lstm)
        return std::get<0>(torch::lstm(x, {h, h}, w, true, layers, 0, train, false, false));
      return std::get<0>(cell == Cell::gru
                             ? torch::gru(x, h, w, true, layers, 0, train, false, false)
                             : torch::rnn_tanh(x, h, w, true, layers, 0, train, false, false));
    };
#else
    const auto step_of = [&](auto layer) -> Step {
      for (int64_t i = 0; i < layers; ++i)
        layer.weights[i] = {w[4 * i], w[4 * i + 1], w[4 * i + 2], w[4 * i + 3]};
      return [=] { return layer(x).output; };
    };
    if (cell == Cell::lstm) return step_of(spool::nn::LSTM(in, hidden, {.num_layers = layers}));
    if (cell == Cell::gru) return step_of(spool::nn::GRU(in, hidden, {.num_layers = layers}));
    return step_of(spool::nn::RNN(in, hidden, {.num_layers = layers}));
#endif
  };
}

Tensor stem_pool(T x) {
  return EITHER(spool::max_pool2d(x, 3, {.stride = 2, .padding = 1}),
                torch::max_pool2d(x, 3, 2, 1));
}
Tensor global_pool(T x) { return lib::adaptive_avg_pool2d(x, {1, 1}); }

void add_vision_layers() {
  constexpr int64_t batch = 8;
  const auto add = [](const std::string& name, const Layer& layer) {
    add_layer(name, batch, layer);
  };
  add("ResNet-50 conv 7x7 3-64 at 224 stride 2", conv(3, 64, 224, {7, 2}));
  add("ResNet-50 conv 1x1 64-256 at 56", conv(64, 256, 56, {1}));
  add("ResNet-50 conv 1x1 512-128 at 28", conv(512, 128, 28, {1}));
  add("ResNet-50 conv 1x1 512-1024 at 28 stride 2", conv(512, 1024, 28, {1, 2}));
  add("ResNet-50 conv 1x1 2048-512 at 7", conv(2048, 512, 7, {1}));
  add("ResNet-50 conv 3x3 64 at 56", conv(64, 64, 56, {3}));
  add("ResNet-50 conv 3x3 128 at 56 stride 2", conv(128, 128, 56, {3, 2}));
  add("ResNet-50 conv 3x3 128 at 28", conv(128, 128, 28, {3}));
  add("ResNet-50 conv 3x3 256 at 14", conv(256, 256, 14, {3}));
  add("ResNet-50 conv 3x3 512 at 7", conv(512, 512, 7, {3}));
  add("ResNet-50 batch norm 256 at 56", batch_norm(256, 56));
  add("ResNet-50 batch norm 2048 at 7", batch_norm(2048, 7));
  add("ResNet-50 relu 256 at 56", on_images(256, 56, [](T x) { return lib::relu(x); }));
  add("ResNet-50 max pool 64 at 112", on_images(64, 112, stem_pool));
  add("ResNet-50 global average pool 2048 at 7", on_images(2048, 7, global_pool));
  add("ResNet-50 linear 2048-1000", linear(1, 2048, 1000));
  add("MobileNet conv 3x3 3-32 at 224 stride 2", conv(3, 32, 224, {3, 2}));
  add("MobileNet depthwise 3x3 32 at 112", conv(32, 32, 112, {3, 1, 32}));
  add("MobileNet depthwise 3x3 144 at 56 stride 2", conv(144, 144, 56, {3, 2, 144}));
  add("MobileNet depthwise 3x3 576 at 14", conv(576, 576, 14, {3, 1, 576}));
  add("MobileNet depthwise 5x5 120 at 28", conv(120, 120, 28, {5, 1, 120}));
  add("MobileNet conv 1x1 16-96 at 112", conv(16, 96, 112, {1}));
  add("MobileNet conv 1x1 576-96 at 14", conv(576, 96, 14, {1}));
  add("MobileNet batch norm 96 at 56", batch_norm(96, 56));
  add("MobileNet relu6 96 at 56",
      on_images(96, 56, [](T x) { return EITHER(spool::clamp(x, 0, 6), torch::relu6(x)); }));
  add("MobileNet global average pool 120 at 28", on_images(120, 28, global_pool));
  add("ResNeXt grouped conv 3x3 256 at 28", conv(256, 256, 28, {3, 1, 32}));
  add("ConvNeXt depthwise 7x7 192 at 28", conv(192, 192, 28, {7, 1, 192}));
  add("DenseNet average pool 128 at 56",
      on_images(128, 56, [](T x) { return lib::avg_pool2d(x, 2); }));
  add("U-Net transposed conv 2x2 256-128 at 28", upsampling_conv(256, 128, 28, 2));
  add("DCGAN transposed conv 4x4 256-128 at 8", upsampling_conv(256, 128, 8, 4));
}

void add_transformer_layers() {
  add_layer("ViT patch conv 16x16 3-768 at 224", 4, conv(3, 768, 224, {16, 16}));
  add_layer("ViT linear 768-2304 of 197", 4, linear(197, 768, 2304));
  add_layer("ViT layer norm 768 of 197", 4, layer_norm(197, 768));
  add_layer("ViT attention 12 heads of 197", 4, attention(12, 197, 197));
  add_layer("ViT gelu 3072 of 197", 4, on_batch({197, 3072}, [](T x) { return lib::gelu(x); }));
  add_layer("BERT embedding 30522 x 768 of 128", 4, embedding(128, 30522, 768));
  add_layer("BERT linear 768-3072 of 128", 4, linear(128, 768, 3072));
  add_layer("BERT linear 3072-768 of 128", 4, linear(128, 3072, 768));
  add_layer("BERT layer norm 768 of 128", 4, layer_norm(128, 768));
  add_layer("BERT attention 12 heads of 512", 2, attention(12, 512, 512));
  add_layer("BERT multihead attention 768 of 128", 4, self_attention(128, 768, 12));
  add_layer("BERT softmax 12 heads of 128", 4,
            on_batch({12, 128, 128}, [](T x) { return x.softmax(-1); }));
  add_layer("BERT dropout 768 of 128", 4, dropout(128, 768), Result::norm_only);
  add_layer("BERT cross entropy 30522 of 128", 2, token_loss(128, 30522));
  add_layer("Llama linear 2048-8192 of 64", 2, linear(64, 2048, 8192, false));
  add_layer("Llama linear 2048-2048 of 8", 8, linear(8, 2048, 2048, false));
  add_layer("Llama linear 2048-2048 of 1", 8, linear(1, 2048, 2048, false));
  add_layer("Llama rms norm 2048 of 256", 2, rms_norm(256, 2048));
  add_layer("Llama swiglu 8192 of 256", 2, swiglu(256, 8192));
  add_layer("Llama causal attention 32 heads of 512", 1, attention(32, 512, 512, true));
  add_layer("Llama attention 32 heads 1 over 1024", 1, attention(32, 1, 1024));
  add_layer("Whisper conv1d 80-384 of 3000", 2, conv_over_time(80, 384, 3000, 1));
  add_layer("Whisper conv1d 384 of 3000 stride 2", 2, conv_over_time(384, 384, 3000, 2));
  add_layer("Whisper attention 6 heads of 1500", 1, attention(6, 1500, 1500));
}

void add_recurrent_layers() {
  add_layer("LSTM 650 x 2 of 35", 20, recurrent(Cell::lstm, 35, 650, 650, 2));
  add_layer("LSTM 128-256 of 100", 32, recurrent(Cell::lstm, 100, 128, 256));
  add_layer("LSTM 16-64 of 200", 32, recurrent(Cell::lstm, 200, 16, 64));
  add_layer("GRU 128-256 of 100", 32, recurrent(Cell::gru, 100, 128, 256));
  add_layer("RNN 128-256 of 100", 32, recurrent(Cell::rnn, 100, 128, 256));
}

using Projection = std::function<Tensor(T)>;

Projection plain(T weight) {
  return [w = weight.clone()](T x) { return lib::linear(x, w); };
}

Projection in_8_bits(T weight) {
#ifdef BENCH_LIBTORCH
  // Its kernel has one scale for each row.
  const Tensor scales = weight.abs().amax(1) / 127;
  return [scales, values = (weight / scales.unsqueeze(1)).round().to(torch::kInt8)](T x) {
    return at::_weight_int8pack_mm(x, values, scales);
  };
#else
  spool::nn::Linear layer(1, 1, false);
  layer.weight = weight;
  spool::nn::quantize(layer);
  return layer;
#endif
}

/// One token through 134 million weights, which are 537 MB in float32 and fit in no cache.
StepOfMany decode_step(table::DType dtype, Projection (*layer_of)(T) = plain) {
  const int64_t narrow = sized(2048);
  const int64_t wide = sized(8192);
  // At this scale a layer keeps the variance of its input.
  const Tensor up = input({wide, narrow}, std::sqrt(3.0 / narrow)).to(dtype);
  const Tensor down = input({narrow, wide}, std::sqrt(3.0 / wide)).to(dtype);
  std::vector<Projection> layers;
  for (int i = 0; i < 4; ++i) layers.insert(layers.end(), {layer_of(up), layer_of(down)});
  return [layers, token = input({1, narrow}).to(dtype)] {
    Tensor x = token;
    for (const Projection& layer : layers) x = layer(x);
    return Tensors{x};
  };
}

}  // namespace

void add_layer_cases() {
  add_vision_layers();
  add_transformer_layers();
  add_recurrent_layers();
  add_case_of_many("decode/one token/float32", [] { return decode_step(float32); });
  add_case_of_many("decode/one token/bfloat16", [] { return decode_step(bfloat16); });
  add_case_of_many("decode/one token/float16", [] { return decode_step(float16); });
  // The two sides round the weights differently.
  add_case_of_many(
      "decode/one token/8 bits", [] { return decode_step(float32, in_8_bits); }, Result::exact,
      5e-2);
}

void add_long_attention() {
  constexpr int64_t tokens_in_batch = 8192;
  for (int64_t tokens = 1024; tokens <= tokens_in_batch; tokens *= 2) {
    const std::string length = std::to_string(tokens);
    const int64_t batch = tokens_in_batch / tokens;
    add_layer("long attention 12 heads of " + length, batch, attention(12, tokens, tokens));
    add_layer("long causal attention 8 wide heads of " + length, batch,
              attention(8, tokens, tokens, true, 128));
  }
}

}  // namespace bench
