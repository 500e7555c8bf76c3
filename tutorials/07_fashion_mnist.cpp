// Chapter 7. Softmax regression and an MLP on Fashion-MNIST
//
// From predicting an amount to choosing a class: which of ten kinds of clothing is in a picture?
// The loop is that of chapter 6 with another loss; support/fashion_mnist.h has it as train_epoch.

#include "support/book.h"
#include "support/fashion_mnist.h"
#include "support/mlp.h"

namespace {

FashionMnist look_at_the_data() {
  section("The data");
  say("These labelled pictures of clothes come from Zalando Research. Each is 28 by 28 shades of "
      "grey.");
  const FashionMnist data =
      load_fashion_mnist(book::data_folder(fashion_mnist_folder), book::quick() ? 5000 : 60000);

  say(fmt::format("The first is labelled '{}':", clothes.at(data.train.labels[0].item<size_t>())));
  // A character is about twice as tall as it is wide, so each stands for two rows.
  const sp::Tensor image = sp::avg_pool2d(data.train.pixels[0], {2, 1})[0];
  for (const sp::Tensor& row : image.unbind()) {
    std::string line;
    for (const double shade : row.to_vector<double>()) line += " .:-=+*#%@"[std::lround(9 * shade)];
    fmt::print("    {}\n", line);
  }

  say("The models of this chapter ignore which pixels are neighbours: to them it is a row of 784 "
      "numbers.");
  return {data.train.flattened(), data.test.flattened()};
}

void softmax_and_cross_entropy() {
  section("Softmax and cross entropy");
  say("A classifier gives each class a score. Softmax makes probabilities of the scores: positive, "
      "and adding up to 1.");
  RUN(const sp::Tensor scores = sp::tensor({{2.0, 0.0, -1.0}, {0.0, 0.0, 0.0}}));
  RUN(const sp::Tensor probabilities = scores.exp() / scores.exp().sum(1, true));
  SHOW(probabilities).is(scores.softmax(1));

  say("The loss is minus the logarithm of the probability that the right class got: near 0 for a "
      "sure and right answer, and huge for a sure and wrong one.");
  RUN(const sp::Tensor labels = sp::tensor({0, 2}));
  SHOW(-probabilities[{sp::arange(2), labels}].log().mean()).is(0.6342);

  say("cross_entropy takes both steps at once, from the scores, and does not overflow as exp "
      "would.");
  SHOW(sp::cross_entropy(scores, labels)).is(0.6342);
  SHOW(sp::cross_entropy(scores + 1000, labels)).is(0.6342, 1e-3);
}

/// Trains `net`, and returns its accuracy on the test images.
template <class Net>
double fit(Net& net, const std::string& name, const FashionMnist& data, sp::LossCurve& curve) {
  const int epochs = book::quick() ? 5 : 15;
  sp::optim::SGD optimizer(sp::nn::parameters(net), {.lr = 0.1, .momentum = 0.9});
  // A high learning rate makes fast progress at first, and a low one converges at the end.
  sp::optim::CosineAnnealingLR schedule(optimizer, epochs);

  Evaluation test{};
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const double loss = train_epoch(net, optimizer, data.train, 256);
    schedule.step();
    test = evaluate(net, data.test);
    report(epoch, loss, test);
    curve.add(name + ", training", epoch, loss);
    curve.add(name + ", test", epoch, test.loss);
  }
  return test.accuracy;
}

void mistakes(Mlp& net, const Images& test) {
  section("Where it goes wrong");
  say("Accuracy does not say which classes are hard. A confusion matrix does: it counts each pair "
      "of a true class and an answer.");
  const sp::NoGrad no_grad;
  const sp::Tensor answers = net(test.pixels).argmax(1);
  const sp::Tensor counts = sp::bincount(10 * test.labels + answers, {}, 100).reshape({10, 10});
  const sp::Tensor share_right = counts.diagonal() / counts.sum(1);
  const sp::Tensor commonest_mistake = counts.masked_fill(sp::eye(10) == 1, -1).argmax(1);
  for (int kind = 0; kind < 10; ++kind) {
    fmt::print("{:>12}  {:3.0f}% right, and otherwise most often '{}'\n", clothes[kind],
               100 * share_right[kind].item<double>(),
               clothes[commonest_mistake[kind].item<size_t>()]);
  }
  CHECK(counts.sum().item<int64_t>() == test.size());
}

void chapter() {
  const FashionMnist data = look_at_the_data();
  softmax_and_cross_entropy();
  sp::LossCurve curve({.title = "Fashion-MNIST", .x_label = "epoch", .y_label = "cross entropy"});

  section("Softmax regression");
  say("The simplest classifier is one linear layer: each score is a weighted sum of the pixels. "
      "Guessing would be right one time in ten.");
  sp::nn::Linear linear(784, 10);
  const double linear_accuracy = fit(linear, "softmax", data, curve);
  CHECK(linear_accuracy > (book::quick() ? 0.77 : 0.83));

  section("A multilayer perceptron");
  say("Two linear layers in a row would still be linear. With relu between them, which turns "
      "negative numbers to 0, the first can learn features for the second to weigh. A model is a "
      "plain struct: see support/mlp.h.");
  Mlp mlp(784, 256, 10);
  fmt::print("{}\n", sp::nn::summary(mlp));
  const double mlp_accuracy = fit(mlp, "MLP", data, curve);
  CHECK(mlp_accuracy > (book::quick() ? 0.77 : 0.87));
  say(fmt::format(
      "On images that they never trained on, softmax regression is right {:.1f}% of the "
      "time and the MLP {:.1f}%. Where the training loss falls below the test loss, a "
      "model is learning things that hold only for its own examples.",
      100 * linear_accuracy, 100 * mlp_accuracy));

  mistakes(mlp, data.test);
  book::save(curve);

  section("Exercises");
  exercise(
      "Give the MLP 32 hidden units, and then 1,024. How do its training loss and its test loss "
      "change?");
  exercise("Remove the relu from support/mlp.h. What accuracy do you expect now?");
  exercise(
      "Print the whole confusion matrix. Which two kinds of clothing are mistaken for each other "
      "most often?");
}

}  // namespace

int main(int argc, char** argv) {
  return book::run(argc, argv, chapter, {"[FOLDER with Fashion-MNIST's four files]", 1});
}
