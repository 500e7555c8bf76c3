// Trains a 784-256-10 network to tell ten kinds of clothing apart, on Zalando Research's
// Fashion-MNIST. The one argument, if any, is the folder that holds its four IDX files.

#include <fmt/format.h>
#include <spool/spool.h>

#include <chrono>
#include <string>

#include "mlp.h"
#include "progress.h"

namespace sp = spool;

namespace {

constexpr int epochs = 10;
constexpr int64_t batch_size = 256;

struct Images {
  sp::Tensor pixels;
  sp::Tensor labels;
};

Images load_images(const std::string& prefix) {
  // The files hold bytes. Dividing makes them float32.
  return {sp::load_tensor(prefix + "-images-idx3-ubyte.gz").flatten(1) / 255,
          sp::load_tensor(prefix + "-labels-idx1-ubyte.gz").to(sp::int64)};
}

/// One pass over the images in a random order. It returns the mean loss.
double train_epoch(Mlp& net, sp::optim::SGD& optimizer, const Images& images, int epoch) {
  const int64_t count = images.labels.size(0);
  Progress progress(fmt::format("epoch {:2}", epoch), count);
  double total_loss = 0;
  int64_t seen = 0;
  for (const sp::Tensor& rows : sp::randperm(count).split(batch_size)) {
    const sp::Tensor loss = sp::cross_entropy(net(images.pixels[rows]), images.labels[rows]);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    total_loss += loss.item<double>() * static_cast<double>(rows.numel());
    progress.show(seen += rows.numel());
  }
  return total_loss / static_cast<double>(count);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string folder = argc > 1 ? argv[1] : "/usr/share/datasets/fashion-mnist";
  const Images train = load_images(folder + "/train");
  const Images test = load_images(folder + "/t10k");
  fmt::print("Fashion-MNIST: {} training and {} test images\n", train.labels.size(0),
             test.labels.size(0));

  sp::manual_seed(0);
  Mlp net(784, 256, 10);
  sp::optim::SGD optimizer(sp::nn::parameters(net), {.momentum = 0.9});

  const auto start = std::chrono::steady_clock::now();
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    // Long steps find the valley, and short ones settle in it.
    optimizer.set_lr(0.1 * (epochs + 1 - epoch) / epochs);
    const double loss = train_epoch(net, optimizer, train, epoch);
    fmt::print("epoch {:2}  loss {:.4f}\n", epoch, loss);
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  const sp::NoGrad only_predicting;
  fmt::print("trained in {:.1f} s\n", elapsed.count());
  fmt::print("test accuracy {:.3f}\n", accuracy(net(test.pixels), test.labels));
} catch (const sp::Error& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
