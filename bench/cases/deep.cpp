// A training step of three networks. Each returns its first parameter's gradient, which depends on
// every op.

#include <memory>

#include "../harness.h"

namespace bench {
namespace {

#ifdef BENCH_LIBTORCH

/// Fused on a GPU, as `Sgd` is.
struct AdamW : torch::optim::AdamW {
  using torch::optim::AdamW::AdamW;

  Tensor step(LossClosure closure = nullptr) override {
    if (!is_gpu_run()) return torch::optim::AdamW::step(closure);
    const NoGrad no_grad;
    const Tensors& p = param_groups()[0].params();
    while (means.size() < p.size()) {
      squares.push_back(torch::zeros_like(p[means.size()]));
      means.push_back(squares.back().clone());
    }
    at::_fused_adamw_(p, grads_of(p), means, squares, {}, Tensors(p.size(), steps.add_(1)), 1e-3,
                      0.9, 0.999, 1e-2, 1e-8, false, false);
    return {};
  }

  Tensors means, squares;
  Tensor steps = placed(torch::zeros({}));
};

Tensor convolve(const Tensor& x, const Tensor& w, const Tensor& b, int64_t stride,
                int64_t padding) {
  return torch::conv2d(x, w, b, stride, padding);
}
Tensor train_norm(const Tensor& x, const Tensor& mean, const Tensor& var, const Tensor& w,
                  const Tensor& b) {
  return torch::batch_norm(x, w, b, mean, var, true, 0.1, 1e-5, true);
}
Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v) {
  return torch::scaled_dot_product_attention(q, k, v, {}, 0, true);
}
Tensor look_up(const Tensor& ids, const Tensor& table) { return torch::embedding(table, ids); }

#else

using AdamW = spool::optim::AdamW;
Tensor convolve(const Tensor& x, const Tensor& w, const Tensor& b, int64_t stride,
                int64_t padding) {
  return spool::conv2d(x, w, b, {.stride = stride, .padding = padding});
}
Tensor train_norm(const Tensor& x, const Tensor& mean, const Tensor& var, const Tensor& w,
                  const Tensor& b) {
  return spool::batch_norm(x, mean, var, w, b, {.training = true});
}
Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v) {
  return spool::scaled_dot_product_attention(q, k, v, {.is_causal = true});
}
Tensor look_up(const Tensor& ids, const Tensor& table) { return spool::embedding(ids, table); }

#endif

using Layer = std::function<Tensor(const Tensor&)>;

/// Passes on `y`, and states the work of making each element from `depth` of `x`'s, and of going
/// back.
Tensor counted(Tensor y, const Tensor& x, int64_t depth) {
  state_products(y.numel(), depth, x.requires_grad() ? 3 : 2);
  return y;
}

/// A position attends to half of them on average, in each of two products.
Tensor counted_attention(const Tensor& q, const Tensor& k, const Tensor& v) {
  return counted(attend(q, k, v), q, q.size(2) + 1);
}

/// Makes layers, and keeps their parameters for the optimiser.
struct Builder {
  Tensor keep(const Tensor& values) {
    parameters.push_back(values.detach().requires_grad_(true));
    return parameters.back();
  }

  Layer linear(int64_t in, int64_t out) {
    const Tensor w = keep(parameter({out, in}));
    const Tensor b = keep(input({out}, 0.1));
    return [=](const Tensor& x) { return counted(lib::linear(x, w, b), x, in); };
  }

  Layer conv(int64_t in, int64_t out, int64_t size, int64_t stride, int64_t padding, bool biased) {
    const Tensor w =
        keep(parameter({out, in * size * size}).reshape({out, in, size, size}).clone());
    const Tensor b = biased ? keep(input({out}, 0.1)) : Tensor();
    return [=](const Tensor& x) {
      return counted(convolve(x, w, b, stride, padding), x, in * size * size);
    };
  }

  Layer conv_and_norm(int64_t in, int64_t out, int64_t size, int64_t stride) {
    const Layer first = conv(in, out, size, stride, size / 2, false);
    const Tensor w = keep(input({out}, 0.1) + 1);
    const Tensor b = keep(input({out}, 0.1));
    const Tensor mean = input({out}, 0.1);
    const Tensor var = input({out}, 0.1) + 1;
    return [=](const Tensor& x) { return train_norm(first(x), mean, var, w, b); };
  }

  Layer residual_block(int64_t in, int64_t out, int64_t stride) {
    const Layer first = conv_and_norm(in, out, 3, stride);
    const Layer second = conv_and_norm(out, out, 3, 1);
    const Layer shortcut =
        in == out ? [](const Tensor& x) { return x; } : conv_and_norm(in, out, 1, stride);
    return [=](const Tensor& x) { return lib::relu(second(lib::relu(first(x))) + shortcut(x)); };
  }

  Layer layer_norm(int64_t width) {
    const Tensor w = keep(input({width}, 0.1) + 1);
    const Tensor b = keep(input({width}, 0.1));
    return [=](const Tensor& x) { return lib::layer_norm(x, {width}, w, b); };
  }

  Layer transformer_block(int64_t width, int64_t heads) {
    const Layer norm1 = layer_norm(width);
    const Layer qkv = linear(width, 3 * width);
    const Layer merge = linear(width, width);
    const Layer norm2 = layer_norm(width);
    const Layer up = linear(width, 4 * width);
    const Layer down = linear(4 * width, width);
    return [=](const Tensor& x) {
      std::vector<Tensor> parts = qkv(norm1(x)).chunk(3, 2);
      for (Tensor& part : parts) part = part.unflatten(2, {heads, width / heads}).transpose(1, 2);
      const Tensor y =
          x + merge(counted_attention(parts[0], parts[1], parts[2]).transpose(1, 2).flatten(2));
      return y + down(lib::gelu(up(norm2(y))));
    };
  }

  std::vector<Tensor> parameters;
};

template <class Optimizer>
Step training_step(Optimizer optimizer, const Builder& made, const Layer& network, const Tensor& x,
                   const Tensor& y) {
  return
      [=, first = made.parameters[0], shared = std::make_shared<Optimizer>(std::move(optimizer))] {
        shared->zero_grad();
        bench::cross_entropy(network(x), y).backward();
        shared->step();
        return first.grad();
      };
}

const Case lenet("deep/LeNet", [] {
  Builder make;
  const Layer conv1 = make.conv(1, 6, 5, 1, 2, true);
  const Layer conv2 = make.conv(6, 16, 5, 1, 0, true);
  const Layer fc1 = make.linear(400, 120);
  const Layer fc2 = make.linear(120, 84);
  const Layer fc3 = make.linear(84, 10);
  const auto network = [=](const Tensor& images) {
    Tensor x = lib::max_pool2d(lib::relu(conv1(images)), 2);
    x = lib::max_pool2d(lib::relu(conv2(x)), 2);
    return fc3(lib::relu(fc2(lib::relu(fc1(x.flatten(1))))));
  };
  const int64_t batch = sized(128);
  const Tensor images = input({batch, 1, 28, 28});
  return training_step(make_sgd(make.parameters, 0.01), make, network, images,
                       indices({batch}, 10));
});

const Case resnet("deep/ResNet-8 with batch norm", [] {
  Builder make;
  const Layer stem = make.conv_and_norm(3, 16, 3, 1);
  const std::vector<Layer> blocks = {make.residual_block(16, 16, 1), make.residual_block(16, 32, 2),
                                     make.residual_block(32, 64, 2)};
  const Layer head = make.linear(64, 10);
  const auto network = [=](const Tensor& images) {
    Tensor x = lib::relu(stem(images));
    for (const Layer& block : blocks) x = block(x);
    return head(lib::adaptive_avg_pool2d(x, {1, 1}).flatten(1));
  };
  const int64_t batch = sized(32);
  const Tensor images = input({batch, 3, sized(32), sized(32)});
  return training_step(make_sgd(make.parameters, 0.01), make, network, images,
                       indices({batch}, 10));
});

Step gpt_step(int64_t batch, int64_t length, int64_t width, int64_t heads, int64_t vocabulary) {
  Builder make;
  const Tensor tokens = make.keep(input({vocabulary, width}, 0.1));
  const Tensor positions = make.keep(input({length, width}, 0.1));
  std::vector<Layer> blocks;
  for (int i = 0; i < 4; ++i) blocks.push_back(make.transformer_block(width, heads));
  const Layer norm = make.layer_norm(width);
  const auto network = [=](const Tensor& ids) {
    Tensor x = look_up(ids, tokens) + positions;
    for (const Layer& block : blocks) x = block(x);
    return counted(lib::linear(norm(x), tokens), x, width).flatten(0, 1);
  };
  const Tensor ids = indices({batch, length}, vocabulary);
  return training_step(AdamW(make.parameters), make, network, ids,
                       indices({batch * length}, vocabulary));
}

const Case gpt("deep/4-layer GPT with AdamW",
               [] { return gpt_step(12, sized(64), 128, 4, sized(256)); });

}  // namespace

void add_long_gpt() {
  static const Case added("deep/4-layer GPT of width 768 over 1024 tokens",
                          [] { return gpt_step(8, sized(1024), 768, 12, sized(8192)); });
}

}  // namespace bench
