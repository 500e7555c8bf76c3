// Chapter 9. Convolution as a matrix product, then LeNet
//
// An edge looks the same wherever it is in a picture. A convolution builds that in: it slides
// one small grid of weights over the whole image. We compute one three ways, then train with it.

#include "support/book.h"
#include "support/fashion_mnist.h"

namespace {

/// Lays `kernel` on each place where it fits in `image`, multiplies, and adds up.
sp::Tensor slide(const sp::Tensor& image, const sp::Tensor& kernel) {
  const int64_t height = kernel.size(0);
  const int64_t width = kernel.size(1);
  sp::Tensor result = sp::empty({image.size(0) - height + 1, image.size(1) - width + 1});
  for (int64_t i = 0; i < result.size(0); ++i) {
    for (int64_t j = 0; j < result.size(1); ++j) {
      result[{i, j}] = (image[{sp::Slice(i, i + height), sp::Slice(j, j + width)}] * kernel).sum();
    }
  }
  return result;
}

void one_kernel() {
  section("Sliding a window");
  say("This image has a bright bar. The kernel subtracts the left of each window from its right, "
      "so it responds only to vertical edges.");
  RUN(sp::Tensor image = sp::zeros({3, 5}));
  RUN(image[{sp::Slice(), sp::Slice(2, 4)}] = sp::tensor({1, 2, 3}).unsqueeze(1));
  RUN(const sp::Tensor kernel = sp::tensor({{-1.0, 1.0}, {-1.0, 1.0}}));
  SHOW(image);
  SHOW(slide(image, kernel)).is({{0, 3, 0, -3}, {0, 5, 0, -5}});

  section("Expand, then multiply");
  say("Each of those eight results is a dot product with the same kernel. So copy each window into "
      "a column of a matrix, which is what im2col does, and one product gives them all. Images "
      "come as [batch, channels, height, width].");
  RUN(const sp::Tensor columns = sp::im2col(image.reshape({1, 1, 3, 5}), 2)[0]);
  SHOW(columns);
  SHOW(sp::matmul(kernel.flatten(), columns).reshape({2, 4})).is(slide(image, kernel));
}

/// For `x` [N, C, H, W] and `weight` [O, C, K, K] with K odd. The result is [N, O, H, W].
sp::Tensor expand_and_multiply(const sp::Tensor& x, const sp::Tensor& weight) {
  const int64_t size = weight.size(-1);
  const sp::Tensor columns = sp::im2col(x, size, {.padding = size / 2});  // [N, C K K, H W]
  const sp::Tensor rows = weight.flatten(1);                              // [O, C K K]
  return sp::matmul(rows, columns).unflatten(2, {x.size(2), x.size(3)});
}

void many_kernels() {
  section("Channels and batches");
  say("With several input channels each column grows longer, and with several kernels the vector "
      "becomes a matrix. A border of zeros keeps the image's size. That is all of conv2d, and "
      "since our version is made of ops, it has the same gradient too.");
  RUN(const sp::Tensor x = sp::randn({16, 8, 28, 28}));
  RUN(const sp::Tensor weight = sp::randn({16, 8, 5, 5}, {.requires_grad = true}));
  RUN(const sp::Tensor ours = expand_and_multiply(x, weight));
  RUN(const sp::Tensor theirs = sp::conv2d(x, weight, {}, {.padding = 2}));
  SHOW(ours.shape()).is("[16, 16, 28, 28]");
  SHOW((ours - theirs).abs().max()).is(0, 1e-3);
  const auto gradient = [&](const sp::Tensor& y) {
    return sp::grad(y.square().mean(), {weight})[0];
  };
  SHOW((gradient(ours) - gradient(theirs)).abs().max()).is(0);

  say("Our version costs memory: the matrix holds each pixel 25 times. conv2d never stores that "
      "matrix.");
  SHOW(sp::im2col(x, 5, {.padding = 2}).numel() / x.numel()).is(25);
  fmt::print("    expand and multiply  {:6.2f} ms\n",
             book::milliseconds([&] { expand_and_multiply(x, weight); }));
  fmt::print("    conv2d               {:6.2f} ms\n",
             book::milliseconds([&] { sp::conv2d(x, weight, {}, {.padding = 2}); }));
}

sp::nn::Sequential lenet() {
  namespace nn = sp::nn;
  return {nn::Conv2d(1, 6, 5, {.padding = 2}),
          nn::ReLU(),
          nn::MaxPool2d(2),
          nn::Conv2d(6, 16, 5),
          nn::ReLU(),
          nn::MaxPool2d(2),
          nn::Flatten(),
          nn::Linear(16 * 5 * 5, 120),
          nn::ReLU(),
          nn::Linear(120, 84),
          nn::ReLU(),
          nn::Linear(84, 10)};
}

void train_lenet() {
  section("LeNet");
  say("LeNet learns its kernels. It has two rounds of convolution and max pooling, which keeps the "
      "largest of each 2 by 2 block, and then an MLP. (The original used tanh and average pooling, "
      "which train more slowly.) Follow one image through:");
  sp::nn::Sequential net = lenet();
  for (const int64_t layers : {0, 1, 3, 4, 6, 7, 12}) {
    fmt::print("    after {:2} layers  {}\n", layers,
               net.slice(0, layers)(sp::zeros({1, 1, 28, 28})).shape());
  }
  say("It has less than a third of the weights of the last chapter's MLP.");
  fmt::print("{}\n", sp::nn::summary(net));

  const FashionMnist data =
      load_fashion_mnist(book::data_folder(fashion_mnist_folder), book::quick() ? 2000 : 60000);
  const int epochs = book::quick() ? 3 : 8;
  sp::optim::Adam optimizer(sp::nn::parameters(net), {.lr = 0.004});
  sp::optim::CosineAnnealingLR schedule(optimizer, epochs);
  sp::LossCurve curve(
      {.title = "LeNet on Fashion-MNIST", .x_label = "epoch", .y_label = "cross entropy"});

  Evaluation test{};
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const double loss = train_epoch(net, optimizer, data.train, book::quick() ? 32 : 128);
    schedule.step();
    test = evaluate(net, data.test);
    report(epoch, loss, test);
    curve.add("training", epoch, loss);
    curve.add("test", epoch, test.loss);
  }
  CHECK(test.accuracy > (book::quick() ? 0.68 : 0.89));
  book::save(curve);
}

void chapter() {
  one_kernel();
  many_kernels();
  train_lenet();

  section("Exercises");
  exercise("Write a kernel that responds only to horizontal edges, and try it with slide.");
  exercise(
      "Count LeNet's parameters by hand, and compare with the summary. Which layer has most of "
      "them?");
  exercise("Replace each MaxPool2d with AvgPool2d, and compare the test accuracy.");
}

}  // namespace

int main(int argc, char** argv) {
  return book::run(argc, argv, chapter, {"[FOLDER with Fashion-MNIST's four files]", 1});
}
