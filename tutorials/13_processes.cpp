// Chapter 13. Training on several processes
//
// mpirun starts several copies of one program, on one machine or on many. Each copy, a rank, works
// on its part of every batch, and the ranks average their gradients. Started without mpirun, the
// same program is a job of one rank.

#include <spool/distributed/distributed.h>

#include <chrono>
#include <cstdio>

#include "support/book.h"
#include "support/fashion_mnist.h"

namespace dist = spool::distributed;

namespace {

constexpr int64_t batch_size = 512;

void ranks_and_collectives() {
  section("Ranks");
  say("Every rank runs every line of this program. They differ only in their number. What you read "
      "is the output of rank 0; the others have been silenced.");
  RUN(const int64_t rank = dist::get_rank());
  RUN(const int64_t ranks = dist::get_world_size());
  SHOW(ranks);

  section("Collectives");
  say("Ranks share no memory. They exchange tensors through calls that all of them make together.");
  RUN(const sp::Tensor mine = sp::tensor({1.0, 10.0}) * (rank + 1));
  say("all_gather gives each rank a copy of every rank's tensor.");
  RUN(const sp::Tensor all = sp::stack(dist::all_gather(mine)));
  SHOW(all).is(sp::arange(1, ranks + 1).unsqueeze(1) * sp::tensor({1.0, 10.0}));
  say("all_reduce overwrites a tensor with the sum over the ranks, or another reduction, and "
      "broadcast overwrites it with one rank's.");
  SHOW(dist::all_reduce(mine.clone())).is(all.sum(0));
  SHOW(dist::all_reduce(mine.clone(), dist::ReduceOp::avg)).is(all.mean(0));
  SHOW(dist::broadcast(mine.clone(), ranks - 1)).is(all[-1]);

  if (ranks == 1) return;
  say("Before any data moves, the ranks compare their calls. A mismatch that would otherwise hang "
      "the job is an error on every rank.");
  REFUSED(dist::all_reduce(sp::zeros({2 + rank})), "the ranks disagree");
}

void shards() {
  section("Shards");
  say("The distributed loader cuts each batch into a shard for each rank. batch_size counts the "
      "whole batch, so training does not depend on the number of ranks. Here are 9 samples in "
      "batches of 4, and how many each rank gets.");
  RUN(dist::DataLoader loader({sp::arange(9)}, {.batch_size = 4}));
  int64_t total = 0;
  for (const auto& [shard] : loader) {
    const sp::Tensor sizes = sp::stack(dist::all_gather(sp::full({}, shard.size(0))));
    fmt::print("    rank 0 has {}; the shards hold {}\n", shard, sizes);
    total += sizes.sum().item<int64_t>();
  }
  CHECK(total == 9);
  say("No sample is repeated to fill the last batch, so a shard may be short, or even empty.");
}

void compare_with_one_process(const Images& images) {
  section("One step");
  say("DataParallel first gives every rank the weights of rank 0. Call its backward in place of "
      "loss.backward(), with the size of this rank's shard: it averages the ranks' gradients, "
      "weighted by those sizes. Here are 7 images, which two ranks cannot share evenly.");
  const sp::Tensor X = images.pixels[sp::Slice(0, 7)];
  const sp::Tensor y = images.labels[sp::Slice(0, 7)];
  const auto [own_X, own_y] = dist::DataLoader({X, y}, {.batch_size = 7}).next();
  RUN(Mlp net(784, 32, 10));
  RUN(dist::DataParallel parallel(net));
  RUN(parallel.backward(sp::cross_entropy(net(own_X), own_y), own_X.size(0)));

  say("Each rank now has the gradient that one process finds for the whole batch.");
  RUN(Mlp alone = sp::nn::clone(net));
  RUN(sp::cross_entropy(alone(X), y).backward());
  SHOW((net.hidden.weight.grad() - alone.hidden.weight.grad()).abs().max()).is(0, 1e-6);

  say("A plain backward would leave each rank with a gradient of its own, so it is refused.");
  REFUSED(sp::cross_entropy(net(X), y).backward(), "would not be averaged");
}

/// Each rank looks at its shard of the images, and the counts are added.
double shared_accuracy(sp::nn::Sequential& net, const Images& images) {
  const sp::NoGrad no_grad;
  sp::Tensor correct = sp::zeros({}, {.dtype = sp::int64});
  dist::DataLoader loader({images.pixels, images.labels}, {.batch_size = 1000});
  for (const auto& [X, y] : loader) correct += (net(X).argmax(1) == y).sum();
  return dist::all_reduce(correct).item<double>() / static_cast<double>(images.size());
}

double milliseconds_now() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::milli>(now).count();
}

void train(const Images& training, const Images& test) {
  section("Training");
  say("The loop is the usual one. Gradients are sent in buckets, so those of the last two layers "
      "are sent while backward still works on the first. Every rank then makes the same update.");
  sp::nn::Sequential net(sp::nn::Linear(784, 512), sp::nn::ReLU(), sp::nn::Linear(512, 512),
                         sp::nn::ReLU(), sp::nn::Linear(512, 10));
  dist::DataParallel parallel(net);
  dist::DataLoader loader({training.pixels, training.labels},
                          {.batch_size = batch_size, .shuffle = true});
  sp::optim::SGD optimizer(sp::nn::parameters(net), {.lr = 0.05, .momentum = 0.9});

  sp::LossCurve curve(
      {.title = "An MLP on several processes", .y_label = "cross entropy of the batch"});
  int64_t step = 0;
  for (int epoch = 1; epoch <= 3; ++epoch) {
    std::vector<double> step_times;
    double last_time = milliseconds_now();
    sp::Progress progress(loader.size(),
                          {.label = "training", .leave = false, .disable = dist::get_rank() != 0});
    for (const auto& [X, y] : loader) {
      optimizer.zero_grad();
      const double loss = parallel.backward(sp::cross_entropy(net(X), y), X.size(0));
      optimizer.step();

      curve.add("all ranks", static_cast<double>(++step), loss);
      step_times.push_back(milliseconds_now() - last_time);
      last_time += step_times.back();
      progress.step(loss);
    }
    fmt::print("epoch {}  test accuracy {:.4f}  median step {:.1f} ms\n", epoch,
               shared_accuracy(net, test), sp::tensor(step_times).median().item<double>());
  }
  CHECK(shared_accuracy(net, test) > (book::quick() ? 0.45 : 0.8));

  say("The copies never diverged: they are equal bit for bit. So one rank saves for all.");
  RUN(const auto copies = dist::all_gather(sp::nn::parameters(net)[0].detach()));
  SHOW(sp::equal(copies.front(), copies.back())).is("true");
  if (dist::get_rank() == 0) {
    sp::save(book::output_path("mlp.safetensors"), sp::nn::state_dict(net));
    book::save(curve);
  }
}

void chapter() {
  if (dist::get_rank() != 0) CHECK(std::freopen("/dev/null", "w", stdout) != nullptr);
  ranks_and_collectives();
  shards();
  const FashionMnist data =
      load_fashion_mnist(book::data_folder(fashion_mnist_folder), book::quick() ? 3000 : 60000);
  compare_with_one_process(data.train.flattened());
  train(data.train.flattened(), data.test.flattened());

  section("Exercises");
  exercise(
      "Run the chapter's program under mpirun with 1, 2 and 3 ranks. Compare the test accuracies "
      "and the times of a step.");
  exercise(
      "Find the largest of the ranks' numbers in two ways: with all_gather, and with all_reduce "
      "and ReduceOp::max.");
  exercise(
      "In compare_with_one_process, tell backward that every shard has 1 sample. Why does the "
      "gradient now differ from that of one process?");
}

}  // namespace

int main(int argc, char** argv) {
  return book::run(argc, argv, chapter, {"[FOLDER with Fashion-MNIST's four files]", 1});
}
