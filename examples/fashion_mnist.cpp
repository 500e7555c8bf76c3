// Trains a network of two convolutions on Fashion-MNIST.
//
//   fashion_mnist FOLDER [EPOCHS]
//
// FOLDER holds the four gzipped IDX files, as Debian's dataset-fashion-mnist installs them.

#include <spool/spool.h>

#include <iostream>
#include <string>

namespace sp = spool;
namespace nn = spool::nn;

nn::DataLoader<2> read_split(const std::string& prefix, const nn::DataLoaderOptions& options) {
  const sp::Tensor images = sp::load_tensor(prefix + "-images-idx3-ubyte.gz");
  const sp::Tensor labels = sp::load_tensor(prefix + "-labels-idx1-ubyte.gz");
  return nn::DataLoader({images.unsqueeze(1), labels.to(sp::int64)}, options);
}

double accuracy(nn::Sequential& net, nn::DataLoader<2>& loader) {
  const sp::NoGrad no_grad;
  nn::eval(net);
  double right = 0;
  double seen = 0;
  for (auto [images, labels] : loader) {
    right += (net(images).argmax(1) == labels).sum().item<double>();
    seen += static_cast<double>(labels.numel());
  }
  return right / seen;
}

void run(const std::string& folder, int epochs) {
  sp::manual_seed(0);
  nn::DataLoader training = read_split(folder + "/train", {.batch_size = 64, .shuffle = true});
  nn::DataLoader test = read_split(folder + "/t10k", {.batch_size = 250});
  nn::Sequential net{[](const sp::Tensor& bytes) { return bytes / 255; },
                     nn::Conv2d(1, 16, 3, {.padding = 1, .bias = false}),
                     nn::MaxPool2d(2),
                     nn::BatchNorm2d(16),
                     nn::ReLU(),
                     nn::Conv2d(16, 32, 3, {.padding = 1, .bias = false}),
                     nn::MaxPool2d(2),
                     nn::BatchNorm2d(32),
                     nn::ReLU(),
                     nn::Flatten(),
                     nn::Linear(32 * 7 * 7, 128),
                     nn::ReLU(),
                     nn::Linear(128, 10)};
  std::cout << nn::summary(net);

  sp::optim::AdamW optimizer(nn::parameters(net), {.lr = 2e-3});
  sp::optim::CosineAnnealingLR schedule(optimizer, epochs * training.size());
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    nn::train(net);
    for (auto [images, labels] : training) {
      optimizer.zero_grad();
      sp::cross_entropy(net(images), labels, {.label_smoothing = 0.1}).backward();
      optimizer.step();
      schedule.step();
    }
    std::cout << "epoch " << epoch << ": test accuracy " << accuracy(net, test) << std::endl;
  }
}

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    std::cerr << "usage: fashion_mnist FOLDER [EPOCHS]\n";
    return 2;
  }
  try {
    run(argv[1], argc == 3 ? std::stoi(argv[2]) : 3);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
