// How often a convolution's weight is transposed, as the profiler sees it.

#include <spool/spool.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "tests/backends/cuda/compare.h"

using namespace spool;
using namespace spool::test;

namespace {

/// The kernels of `action` that write a weight or its gradient: here only those have an axis of 7.
int launches_for_weights(const std::function<void()>& action) {
  const auto path =
      std::filesystem::temp_directory_path() / ("spool_filters_" + std::to_string(getpid()));
  const Profiler profiler;
  action();
  profiler.save_trace(path);
  std::ifstream trace(path);
  int count = 0;
  for (std::string event; std::getline(trace, event);) {
    const size_t output = event.find("\"output\"");
    count += output != std::string::npos && event.find('7', output) < event.find(']', output);
  }
  std::filesystem::remove(path);
  return count;
}

template <class Layer>
void check_layer(const Shape& kernel_size, const Shape& input_shape) {
  INFO("a kernel of ", kernel_size);
  const Layer here(4, 6, kernel_size);
  const Layer moved = nn::clone(here);
  nn::to(moved, gpu);
  const Layer made = [&] {
    const DeviceScope scope(gpu);
    return Layer(4, 6, kernel_size);
  }();
  nn::load_state_dict(made, nn::state_dict(here));

  const Tensor x = sample(input_shape);
  const Tensor there = x.to(gpu).requires_grad_();
  here(x).sum().backward();
  for (const Layer& layer : {moved, made}) {
    CHECK(launches_for_weights([&] { layer(there).sum().backward(); }) == 1);
    check_same(layer.weight.grad(), here.weight.grad(), 1e-5);
    const NoGrad no_grad;
    CHECK(launches_for_weights([&] { layer(there); }) == 0);
    check_same(layer(there), here(x), 1e-5);
  }
  nn::to(moved, Device::cpu());
  CHECK(moved.weight.is_contiguous());
  CHECK(equal(moved.weight, here.weight));
}

}  // namespace

TEST_CASE("filter layout: a layer's weight is never transposed, nor is its gradient") {
  check_layer<nn::Conv1d>({7}, {2, 4, 9});
  check_layer<nn::Conv2d>({2, 7}, {2, 4, 3, 9});
  check_layer<nn::Conv3d>({2, 2, 7}, {2, 4, 3, 3, 9});
  check_layer<nn::ConvTranspose1d>({7}, {2, 4, 2});
  check_layer<nn::ConvTranspose2d>({2, 7}, {2, 4, 3, 2});
  check_layer<nn::ConvTranspose3d>({2, 2, 7}, {2, 4, 2, 2, 2});
}

TEST_CASE("filter layout: it changes no random draw, and lasts through training") {
  const auto make = [](Device device) {
    const DeviceScope scope(device);
    manual_seed(1);
    nn::Sequential net(nn::Conv2d(4, 6, Shape{2, 7}), nn::LazyConv2d(2, Shape{2, 7}));
    net(zeros({1, 4, 3, 14}));
    nn::init::xavier_uniform_(nn::parameters(net)[0]);
    return net;
  };
  const nn::Sequential net = make(gpu);
  for (const auto& [key, expected] : nn::state_dict(make(Device::cpu()))) {
    check_same(nn::state_dict(net).at(key), expected, 1e-6);
  }
  nn::to(net, Device::cpu());
  nn::to(net, gpu);
  optim::Adam adam(nn::parameters(net));
  const Tensor x = sample({2, 4, 3, 14}).to(gpu);
  for (int step = 0; step < 2; ++step) {
    adam.zero_grad();
    CHECK(launches_for_weights([&] { net(x).sum().backward(); }) == 2);
    adam.step();
  }
}

TEST_CASE("filter layout: any other weight is transposed once for each value that it has") {
  const Tensor x = sample({2, 4, 3, 9}).to(gpu).requires_grad_();
  const Tensor weight = sample({6, 4, 2, 7}).to(gpu);
  const Tensor first = conv2d(x, weight);
  conv2d(x, weight);
  CHECK(launches_for_weights([&] { conv2d(x, weight).sum().backward(); }) == 0);
  weight.mul_(2);
  check_same(conv2d(x, weight), (first * 2).to(Device::cpu()), 1e-6);

  // The transposition, the gradient, and its copy into the layout of the weight.
  weight.requires_grad_();
  CHECK(launches_for_weights([&] { conv2d(x, weight).sum().backward(); }) == 3);
}
