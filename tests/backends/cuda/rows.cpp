// Softmax, cross entropy, the norms and pooling: their values for every size of thread group and
// every alignment, and what halves cost beside float32.

#include <spool/backends/cuda/kernels/elements.h>
#include <spool/spool.h>

#include <limits>

#include "tests/backends/cuda/compare.h"
#include "tests/backends/cuda/measure.h"

using namespace spool;
using namespace spool::test;

namespace {

constexpr double infinite = std::numeric_limits<double>::infinity();
constexpr DType floating_dtypes[] = {float16, bfloat16, float32, float64};

/// Of an input, and of a weight and a bias with an element for each position on its axis 1.
using Layer = Tensor (*)(const Tensor& x, const Tensor& weight, const Tensor& bias);
struct NamedLayer {
  std::string name;
  Layer apply;
};

/// One for each position of `x` off its axis 1. The second is ignored.
Tensor labels_for(const Tensor& x) {
  Shape shape = x.shape();
  shape.erase(1);
  Tensor labels = arange(x.numel() / x.size(1)) * 7919 % x.size(1);
  labels[Slice(1, 2)] = -100;
  return labels.view(shape).to(x.device());
}

#define LAYER(...)                                                                       \
  NamedLayer {                                                                           \
#__VA_ARGS__, []([[maybe_unused]] const Tensor& x, [[maybe_unused]] const Tensor& w, \
                     [[maybe_unused]] const Tensor& b) { return __VA_ARGS__; }           \
  }

const NamedLayer row_layers[] = {
    LAYER(softmax(x, 1)),
    LAYER(log_softmax(x, 1)),
    LAYER(softmax(x, 0)),
    LAYER(layer_norm(x, x.size(1), w, b)),
    LAYER(rms_norm(x, x.size(1), w, 1e-3)),
    LAYER(cross_entropy(x, labels_for(x))),
    LAYER(cross_entropy(x, labels_for(x), {.reduction = Reduction::none, .label_smoothing = 0.2})),
    LAYER(cross_entropy(x, labels_for(x), {.weight = w.detach().abs(), .label_smoothing = 0.1})),
    LAYER(cross_entropy(x, x.detach().flip(1).abs(), {.weight = w.detach().abs()})),
};

const NamedLayer image_layers[] = {
    LAYER(batch_norm(x, {}, {}, w, b, {.training = true})),
    LAYER(batch_norm(x, b.detach(), w.detach().abs(), w, b)),
    LAYER(group_norm(x, 2, w, b)),
    LAYER(instance_norm(x, b.detach().clone(), b.detach().abs(), w, b)),
    LAYER(cross_entropy(x, labels_for(x), {.weight = w.detach().abs()})),
    LAYER(max_pool2d(x, 2)),
    LAYER(avg_pool2d(x, 3, {.stride = 2, .padding = 1})),
    LAYER(adaptive_avg_pool2d(x, 1)),
    LAYER(avg_pool3d(x, 2)),
    LAYER(adaptive_avg_pool3d(x, {1, 2, 2})),
};

Tensor with_channels_last(const Tensor& x) { return x.movedim(1, -1).contiguous().movedim(-1, 1); }

/// A dense `x` on the GPU, `offset` elements past an aligned address.
Tensor on_gpu_at(const Tensor& x, int64_t offset) {
  const Tensor memory = empty({offset + x.numel()}, {x.dtype(), gpu}).narrow(0, offset, x.numel());
  if (x.is_contiguous()) return memory.view(x.shape()).copy_(x).detach();
  return memory.view(x.movedim(1, -1).shape()).movedim(-1, 1).copy_(x).detach();
}

/// Compares the result and the gradients with those of the CPU in float64.
void check_layer(const NamedLayer& layer, const Tensor& x, DType parameter_dtype, int64_t offset) {
  INFO(layer.name, " of ", x.dtype(), " ", x.shape(), " by ", x.strides(), " at ", offset);
  Tensors exact;
  Tensors there;
  for (const Tensor& input :
       {x, sample({x.size(1)}, parameter_dtype), sample({x.size(1)}, parameter_dtype)}) {
    exact.push_back(input.to(float64).detach().requires_grad_(true));
    there.push_back(on_gpu_at(input, offset).requires_grad_(true));
  }
  const Tensor expected = layer.apply(exact[0], exact[1], exact[2]);
  const Tensor got = layer.apply(there[0], there[1], there[2]);
  const double error = epsilon_of(x.dtype()) * (x.element_size() == 2 ? 3 : 200);
  CHECK(got.dtype() == x.dtype());
  check_same(got.to(float64), expected, error);

  const Tensor seed = sample(got.shape(), got.dtype());
  expected.backward(seed.to(float64));
  got.backward(on_gpu_at(seed, offset));
  for (size_t i = 0; i < exact.size(); ++i) {
    INFO("the gradient of input ", i);
    if (exact[i].grad().defined()) check_same(there[i].grad().to(float64), exact[i].grad(), error);
  }
}

/// Both passes of a layer on the GPU.
std::function<void()> training_of(const NamedLayer& layer, const Tensor& input,
                                  DType parameter_dtype) {
  const Tensor x = input.to(gpu).requires_grad_(true);
  const Tensor w = sample({x.size(1)}, parameter_dtype).to(gpu).requires_grad_(true);
  const Tensor b = sample({x.size(1)}, parameter_dtype).to(gpu).requires_grad_(true);
  const Tensor seed = ones_like(layer.apply(x, w, b));
  return [=] { layer.apply(x, w, b).backward(seed); };
}

}  // namespace

TEST_CASE("rows: every length and alignment gives float64's values") {
  // From one lane to a block that cannot hold its row, with whole packs and without.
  const Shape shapes[] = {{9, 3}, {35, 16}, {9, 21}, {3, 264}, {3, 1031}, {2, 8451}};
  int64_t turn = 0;
  for (const NamedLayer& layer : row_layers) {
    for (const Shape& shape : shapes) {
      for (const DType dtype : floating_dtypes) {
        if (shape[1] > 1000 && dtype == floating_dtypes[turn++ % 3]) continue;
        const bool is_mixed = dtype == bfloat16 && shape[1] % 2 == 1;
        check_layer(layer, sample(shape, dtype), is_mixed ? float32 : dtype, turn++ % 5 / 4);
      }
    }
  }
}

TEST_CASE("rows: images in both layouts give float64's values") {
  const Shape shapes[] = {{3, 8, 2, 3}, {2, 6, 7, 7}, {2, 16, 9, 5}, {1, 2, 67, 65}};
  int64_t turn = 0;
  for (const NamedLayer& layer : image_layers) {
    for (const Shape& shape : shapes) {
      for (const DType dtype : floating_dtypes) {
        const Tensor x = sample(shape, dtype);
        const DType parameters = dtype == float16 && turn % 3 == 0 ? float32 : dtype;
        if (shape[0] > 1 || dtype == bfloat16) {
          check_layer(layer, x, parameters, turn++ % 3 / 2);
          check_layer(layer, with_channels_last(x), parameters, turn++ % 3 / 2);
        }
      }
    }
  }
}

TEST_CASE("rows: running statistics of either dtype move as on the CPU") {
  for (const DType dtype : {bfloat16, float32}) {
    const Tensors inputs = {sample({3, 5, 4, 5}, bfloat16), sample({2, 10}, dtype)};
    const auto running = [](const Tensors& x, int row) { return x[1][row][Slice(0, none, 2)]; };
    const auto by_batch = [&](const Tensors& x) {
      batch_norm(x[0], running(x, 0), running(x, 1), {}, {}, {.training = true, .momentum = 0.5});
      return x[1];
    };
    const auto by_instance = [&](const Tensors& x) {
      instance_norm(x[0], running(x, 0), running(x, 1), {}, {}, {.momentum = 0.5});
      return x[1];
    };
    check_against_cpu(by_batch, inputs, 4 * epsilon_of(dtype));
    check_against_cpu(by_instance, inputs, 4 * epsilon_of(dtype));
  }
}

TEST_CASE("rows: float32 sums survive a large mean, an outlier and a long line") {
  const Tensor far = sample({2, 2, 50, 60}) + 1e4;
  Tensor spiked = sample({2, 2, 50, 60});
  spiked[0][0][0][0] = 1e5;
  for (const Tensor& x : {far, spiked, with_channels_last(far), with_channels_last(spiked)}) {
    const auto check = [&](const auto& op) {
      // The saved mean is rounded to float32, which at 1e4 moves it by up to 5e-4.
      check_same(op(x.to(gpu)).to(float64).tanh(), op(x.to(float64)).tanh(), 6e-4);
    };
    check([](const Tensor& x) { return layer_norm(x, {2, 50, 60}); });
    check([](const Tensor& x) { return group_norm(x, 1); });
    check([](const Tensor& x) { return batch_norm(x, {}, {}, {}, {}, {.training = true}); });
  }
  const Tensor tenths = full({1, 1, 200003}, 0.1, {float32, gpu});
  check_same(adaptive_avg_pool1d(tenths, 1), full({1, 1, 1}, 0.1), 1e-6);
  check_same(avg_pool1d(tenths, 200003), full({1, 1, 1}, 0.1), 1e-6);
}

TEST_CASE("rows: infinities and NaN go where they go on the CPU") {
  Tensor x = sample({5, 77}, float16);
  x[0][Slice(0, 40)] = -infinite;
  x[1] = -infinite;
  x[2][76] = infinite;
  x[3][9] = 0 * infinite;
  const Tensor labels = tensor({50, -100, 0, 1, 2});
  const auto check = [&](const std::function<Tensor(const Tensor&)>& op) {
    check_against_cpu([&](const Tensors& x) { return op(x[0]); }, {x}, 3e-3);
  };
  check([](const Tensor& x) { return softmax(x, 1); });
  check([](const Tensor& x) { return log_softmax(x, 1); });
  check([](const Tensor& x) { return layer_norm(x, 77); });
  check([](const Tensor& x) { return rms_norm(x, 77); });
  check([](const Tensor& x) { return avg_pool1d(x, 70); });
  check([](const Tensor& x) { return group_norm(x.unsqueeze(0), 5); });
  check([](const Tensor& x) { return batch_norm(x.t(), {}, {}, {}, {}, {.training = true}); });
  for (const double smoothing : {0.0, 0.1}) {
    check([&](const Tensor& x) {
      return cross_entropy(x, labels.to(x.device()), {{}, -100, Reduction::none, smoothing});
    });
  }
}

TEST_CASE("rows: a weighted cross entropy has the CPU's second derivatives") {
  for (const Tensor& target : {tensor({2, -100, 0, 4}), softmax(sample({4, 5}, float64), 1)}) {
    const auto curvature = [](const Tensors& x) {
      const auto loss = [&](const Tensor& logits) {
        return cross_entropy(logits, x[1], {.weight = x[2], .label_smoothing = 0.3});
      };
      return hessian(loss, x[0]);
    };
    check_against_cpu(curvature, {sample({4, 5}, float64), target, sample({5}, float64).abs() / 9},
                      1e-12);
  }
}

TEST_CASE("rows: an address changes no bit of a result") {
  const Tensor x = sample({5, 333});
  const Tensor w = sample({333}).to(gpu);
  for (const NamedLayer& layer : row_layers) {
    INFO(layer.name);
    CHECK(equal(layer.apply(on_gpu_at(x, 0), w, w), layer.apply(on_gpu_at(x, 1), w, w)));
  }
}

TEST_CASE("rows: under Autocast log_softmax reads halves and writes float32") {
  const Tensor x = sample({3, 1001}, bfloat16);
  const auto narrow = [](const Tensors& x) {
    const Autocast scope(bfloat16);
    return log_softmax(x[0], 1);
  };
  check_against_cpu(narrow, {x}, 1e-6);
  check_against_cpu(narrow, {x}, epsilon_of(bfloat16), true);
  const Tensor there = x.to(gpu).requires_grad_(true);
  const Tensor seed = ones(x.shape(), {float32, gpu});
  CHECK(work_of([&] { narrow({there}).backward(seed); }).launches == (is_emulated() ? 2 : 0));
}

TEST_CASE("rows: halves take the launches of float32, and about half its memory") {
  const auto check = [](const NamedLayer& layer, const Tensor& x) {
    INFO(layer.name, " by ", x.strides());
    const int64_t launches = work_of(training_of(layer, x, float32)).launches;
    CHECK((launches > 0) == is_emulated());
    CHECK(work_of(training_of(layer, x.to(float16), float16)).launches == launches);
    CHECK(work_of(training_of(layer, x.to(bfloat16), float32)).launches == launches);
    // One float32 copy of the input would bring it to 1.
    CHECK(peak_bytes_of(training_of(layer, x.to(bfloat16), bfloat16)) <
          0.8 * peak_bytes_of(training_of(layer, x, float32)));
  };
  for (const NamedLayer& layer : row_layers) check(layer, sample({64, 128}));
  for (const NamedLayer& layer : image_layers) {
    check(layer, sample({1, 32, 16, 16}));
    check(layer, with_channels_last(sample({1, 32, 16, 16})));
  }
}

TEST_CASE("rows: one launch moves a row 16 bytes at a time" * doctest::skip(!is_emulated())) {
  for (const DType dtype : {float16, bfloat16, float32}) {
    for (const int64_t length : {768, 1001}) {
      INFO(dtype, " ", length);
      const Tensor x = sample({9, length}, dtype).to(gpu);
      const int64_t ends = length % 8 == 0 ? 0 : 9 * 32;
      for (const Work work :
           {work_of([&] { softmax(x, 1); }), work_of([&] { rms_norm(x, length); })}) {
        CHECK(work.launches == 1);
        CHECK(work.wide_bytes >= 2 * (x.numel() * x.element_size() - ends));
        CHECK(work.wide_bytes <= 2 * x.numel() * x.element_size());
      }
    }
  }
}

TEST_CASE("rows: the emulation traps a misaligned vector access") {
  using Floats = detail::gpu::Pack<float, 4>;
  Floats memory[2] = {};
  const auto load = [&] { detail::gpu::load_aligned<Floats>(&memory[0][2]); };
  const auto store = [&] { detail::gpu::store_aligned(&memory[0][1], memory[1]); };
  CHECK_MENTIONS(error_from(load), "misaligned");
  CHECK_MENTIONS(error_from(store), "misaligned");
}
