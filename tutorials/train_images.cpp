// Trains a 784-256-10 network to tell ten kinds of clothing apart, on Zalando Research's
// Fashion-MNIST. The one argument, if any, is the folder that holds its four IDX files.

#include <fmt/format.h>
#include <spool/spool.h>

#include <chrono>
#include <string>

#include "support/fashion_mnist.h"
#include "support/mlp.h"

namespace sp = spool;

int main(int argc, char** argv) try {
  constexpr int epochs = 10;
  const FashionMnist data = load_fashion_mnist(argc > 1 ? argv[1] : fashion_mnist_folder);
  const Images train = data.train.flattened();
  const Images test = data.test.flattened();

  sp::manual_seed(0);
  Mlp net(784, 256, 10);
  sp::optim::SGD optimizer(sp::nn::parameters(net), {.momentum = 0.9});

  const auto start = std::chrono::steady_clock::now();
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    // A high learning rate makes fast progress at first, and a low one converges at the end.
    optimizer.set_lr(0.1 * (epochs + 1 - epoch) / epochs);
    const double loss = train_epoch(net, optimizer, train, 256);
    fmt::print("epoch {:2}  loss {:.4f}\n", epoch, loss);
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  fmt::print("trained in {:.1f} s\n", elapsed.count());
  fmt::print("test accuracy {:.3f}\n", evaluate(net, test).accuracy);
} catch (const sp::Error& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
