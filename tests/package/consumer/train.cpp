// Trains and saves, which takes oneDNN and the file formats' libraries, and links the rest.

#include <spool/spool.h>

#include <cstdlib>
#include <iostream>

namespace sp = spool;

int main() {
  sp::manual_seed(0);
  const sp::Tensor labels = sp::arange(32) % 2;
  const sp::Tensor images = sp::randn({32, 16, 8, 8}) + labels.reshape({-1, 1, 1, 1});
  sp::nn::Linear head(16, 2);
  sp::nn::to(head, sp::float64);
  sp::nn::Sequential net{sp::nn::Conv2d(16, 16, 3), sp::nn::ReLU(),
                         [](const sp::Tensor& x) {
                           return x.mean({2, 3}).to(sp::float64);
                         },
                         head};

  sp::optim::Adam optimizer(sp::nn::parameters(net), {.lr = 0.02});
  for (int step = 0; step < 20; ++step) {
    optimizer.zero_grad();
    sp::cross_entropy(net(images), labels).backward();
    optimizer.step();
  }

  const std::string bytes = sp::serialize(sp::nn::state_dict(net), sp::FileFormat::npz);
  sp::nn::load_state_dict(net, sp::deserialize(bytes));

  // The library's exceptions are caught by type although this program hides its own symbols.
  try {
    static_cast<void>(images.reshape({7}));
    return EXIT_FAILURE;
  } catch (const sp::Error&) {
    std::cout << "caught an Error, ";
  }

  const auto loss = sp::cross_entropy(net(images), labels).item<double>();
  std::cout << "loss " << loss << '\n';
  return loss < 0.1 ? EXIT_SUCCESS : EXIT_FAILURE;
}
