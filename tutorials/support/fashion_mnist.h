#pragma once

// Zalando Research's Fashion-MNIST, and the loops that train and test a classifier on it.

#include <fmt/format.h>
#include <spool/spool.h>

#include <array>
#include <string>
#include <vector>

#include "mlp.h"

/// Where the package dataset-fashion-mnist puts the four files.
inline constexpr const char* fashion_mnist_folder = "/usr/share/datasets/fashion-mnist";

inline constexpr std::array clothes = {"T-shirt", "trousers", "pullover", "dress", "coat",
                                       "sandal",  "shirt",    "sneaker",  "bag",   "ankle boot"};

struct Images {
  /// [N, 1, 28, 28], from 0 to 1.
  spool::Tensor pixels;
  /// [N], positions in `clothes`.
  spool::Tensor labels;

  int64_t size() const { return labels.size(0); }
  /// With each image as one row of 784.
  Images flattened() const { return {pixels.flatten(1), labels}; }
};

struct FashionMnist {
  Images train;
  Images test;
};

/// The first `limit` images of each part.
inline FashionMnist load_fashion_mnist(const std::string& folder, int64_t limit = 60000) {
  const auto load = [&](const std::string& part) {
    const std::string prefix = folder + "/" + part;
    const spool::Slice wanted(0, limit);
    // The files hold bytes. Dividing makes them float32.
    return Images{spool::load_tensor(prefix + "-images-idx3-ubyte.gz")[wanted].unsqueeze(1) / 255,
                  spool::load_tensor(prefix + "-labels-idx1-ubyte.gz")[wanted].to(spool::int64)};
  };
  FashionMnist data{load("train"), load("t10k")};
  fmt::print("Fashion-MNIST: {} training and {} test images\n", data.train.size(),
             data.test.size());
  return data;
}

/// One pass over the images in a random order. It returns the mean loss.
template <class Net>
double train_epoch(Net& net, spool::optim::Optimizer& optimizer, const Images& images,
                   int64_t batch_size) {
  spool::nn::train(net);
  const std::vector<spool::Tensor> batches = spool::randperm(images.size()).split(batch_size);
  spool::Progress progress(std::ssize(batches), {.label = "training", .leave = false});
  double total_loss = 0;
  for (const spool::Tensor& rows : batches) {
    const spool::Tensor loss = spool::cross_entropy(net(images.pixels[rows]), images.labels[rows]);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    total_loss += loss.item<double>() * static_cast<double>(rows.numel());
    progress.step(loss);
  }
  return total_loss / static_cast<double>(images.size());
}

struct Evaluation {
  double loss;
  double accuracy;
};

/// How well `net` does on `images`, which it does not learn from.
template <class Net>
Evaluation evaluate(Net& net, const Images& images) {
  spool::nn::eval(net);
  const spool::NoGrad no_grad;
  std::vector<spool::Tensor> parts;
  for (const spool::Tensor& batch : images.pixels.split(500)) parts.push_back(net(batch));
  const spool::Tensor scores = spool::cat(parts);
  return {spool::cross_entropy(scores, images.labels).item<double>(),
          accuracy(scores, images.labels)};
}

inline void report(int epoch, double training_loss, const Evaluation& test) {
  fmt::print("epoch {:2}  training loss {:.3f}  test loss {:.3f}  test accuracy {:.3f}\n", epoch,
             training_loss, test.loss, test.accuracy);
}
