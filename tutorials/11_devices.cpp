// Chapter 11. Devices, the asynchronous engine and the profiler
//
// So far we have asked only what an op computes. This chapter asks where it runs, when, and for how
// long.

#include "support/book.h"
#include "support/mlp.h"

namespace {

void devices() {
  section("Devices");
  say("A tensor lives on a device, and an op runs where its operands live. Choose the device once, "
      "and the rest of a program is the same with a GPU or without.");
  RUN(const int gpus = sp::device_count(sp::DeviceType::cuda));
  RUN(const sp::Device device = gpus > 0 ? sp::Device::cuda(0) : sp::Device::cpu());
  SHOW(device);

  say("Move a tensor or a model there, or make it there in the first place. Gradients flow back "
      "across a move.");
  RUN(const sp::Tensor x = sp::tensor({1.0, 2.0}, {.requires_grad = true}));
  RUN(const sp::Tensor y = sp::full({2}, 3.0, {.device = device}));
  RUN(sp::dot(x.to(device), y).backward());
  SHOW(x.grad()).is({3, 3});
  RUN(Mlp net(2, 8, 1));
  RUN(sp::nn::to(net, device));
  SHOW(net(y).device() == device).is(true);

  say("A copy between devices is slow, so spool makes one only when you ask. Operands on different "
      "devices are an error, and so is a device that is not there.");
  if (gpus > 0) REFUSED(x + y, "cuda:0");
  REFUSED(x.to(sp::Device::cuda(gpus)), "cuda");

  say("A DeviceScope sets where this thread makes tensors, until the scope ends.");
  RUN(const sp::DeviceScope scope(device));
  SHOW(sp::ones({2}).device() == device).is(true);
}

void threads() {
  section("Threads");
  say("On the CPU, a large op is shared among threads. A sum adds in the same order on any number "
      "of threads, so its result has the same bits.");
  RUN(const sp::Tensor X = sp::randn({2000, 2000}));
  RUN(const sp::Tensor total = X.sum());
  const int all_threads = sp::get_num_threads();
  RUN(sp::set_num_threads(1));
  SHOW(sp::equal(X.sum(), total)).is(true);

  const auto work = [&] { sp::erf(X).wait_to_read(); };
  const double alone = book::milliseconds(work);
  sp::set_num_threads(all_threads);
  say(fmt::format("The error function of X takes {:.1f} ms on one thread, and {:.1f} ms on {}.",
                  alone, book::milliseconds(work), all_threads));
}

void asynchrony() {
  section("The asynchronous engine");
  say("Inside an AsyncScope, as on a GPU, an op is only queued, and returns before it has run. The "
      "engine knows what each op reads and writes. Here b and c only read X, so they may run side "
      "by side; d waits for both, and the write to X waits for its readers.");
  RUN(sp::Tensor X = sp::ones({1000, 1000}));
  RUN(const sp::AsyncScope async);
  RUN(const sp::Tensor b = X + 1, c = X + 2);
  RUN(const sp::Tensor d = b * c);
  RUN(X += 100);

  say("Reading a value waits for the work behind it, so the results are those of running in "
      "order.");
  SHOW(d[{0, 0}]).is(6);
  SHOW(X[{0, 0}]).is(101);

  say("An error that depends on values, such as an index out of range, cannot be known when the op "
      "is queued. It is thrown by the wait.");
  RUN(const sp::Tensor row = X[sp::tensor({5000})]);
  REFUSED(row.wait_to_read(), "out of range");
}

/// A chain of ops, each of which must wait for the one before and keeps only one thread busy.
sp::Tensor chain(sp::Tensor x) {
  for (int i = 0; i < 300; ++i) x = sp::erf(x);
  return x;
}

void when_it_helps() {
  section("When the engine helps");
  say("Queueing costs a little, and an op that already uses every core gains nothing. The engine "
      "helps with independent ops that are each too small to split among threads, such as two "
      "chains of ops on 12,000 elements. The gain depends on how many cores are free.");
  const sp::Tensor x = sp::randn({12000}, {.dtype = sp::float64});
  const sp::Tensor y = sp::randn({12000}, {.dtype = sp::float64});
  sp::Tensor in_order;
  sp::Tensor queued;
  fmt::print("    in order  {:6.1f} ms\n",
             book::milliseconds([&] { in_order = chain(x) + chain(y); }));
  fmt::print("    queued    {:6.1f} ms\n", book::milliseconds([&] {
               const sp::AsyncScope async;
               queued = chain(x) + chain(y);
               // Without a wait, a clock would time only the queueing.
               queued.wait_to_read();
             }));
  SHOW(sp::equal(queued, in_order)).is(true);
}

void profile() {
  section("The profiler");
  say("Before you make a program faster, find out where its time goes. A Profiler times every op "
      "from its construction until it is stopped. Here are 20 training steps of chapter 7's MLP.");
  Mlp net(784, 256, 10);
  sp::optim::SGD optimizer(sp::nn::parameters(net), {.lr = 0.1});
  const sp::Tensor images = sp::rand({256, 784});
  const sp::Tensor labels = sp::randint(0, 10, {256});
  const auto train_step = [&] {
    optimizer.zero_grad();
    sp::cross_entropy(net(images), labels).backward();
    optimizer.step();
  };
  // The first step also prepares kernels and fills the allocator's cache, so it is not typical.
  train_step();

  sp::Profiler profiler;
  for (int step = 0; step < 20; ++step) train_step();
  profiler.stop();
  fmt::print("{}\n", profiler.table());

  say("rows gives the same figures to a program.");
  int64_t relu_calls = 0;
  for (const sp::ProfileRow& row : profiler.rows()) {
    if (row.op == "relu" && !row.backward) relu_calls += row.calls;
  }
  SHOW(relu_calls).is(20);

  const std::string path = book::output_path("trace.json");
  profiler.save_trace(path);
  say("A trace shows each call on a time line. Open this file in Perfetto or at chrome://tracing:");
  fmt::print("{}\n", path);
}

void chapter() {
  devices();
  threads();
  asynchrony();
  when_it_helps();
  profile();

  section("Exercises");
  exercise("Time a product of two 1,000 by 1,000 matrices on one thread and on all of them.");
  exercise(
      "In when_it_helps, feed the first chain's result to the second. Why does the engine no "
      "longer help?");
  exercise(
      "Profile the MLP with a batch of 8 in place of 256. Which op's share of the time grows most, "
      "and why?");
}

}  // namespace

int main(int argc, char** argv) { return book::run(argc, argv, chapter); }
