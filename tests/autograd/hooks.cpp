// Adding and removing hooks.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

using namespace spool;

TEST_CASE("hooks can be removed in any order, and the rest keep theirs") {
  constexpr int count = 10'000;
  const Tensor x = ones({}, {.requires_grad = true});
  std::vector<int> called;
  std::vector<HookHandle> handles;
  for (int i = 0; i < count; ++i) {
    handles.push_back(x.register_hook([&, i](const Tensor&) { called.push_back(i); }));
  }
  for (int turn = 0; turn < count; ++turn) {
    const int i = turn * 7919 % count;
    if (i % 4000 == 1) continue;
    HookHandle(handles[i]).remove();
    handles[i].remove();
  }
  x.backward();
  CHECK(called == std::vector{1, 4001, 8001});
}

TEST_CASE("a hook may remove itself as it runs, and another when it is destroyed") {
  const Tensor x = ones({}, {.requires_grad = true});
  HookHandle once;
  once = x.register_hook([&](const Tensor& grad) {
    once.remove();
    return grad * 10;
  });
  HookHandle doubling = x.register_hook([](const Tensor& grad) { return grad * 2; });
  HookHandle holder = x.register_hook(
      [held = std::shared_ptr<void>(nullptr, [&](void*) { doubling.remove(); })](const Tensor&) {});
  x.backward();
  holder.remove();
  x.backward();
  CHECK(x.grad().item<float>() == 21);
}

TEST_CASE("threads add hooks and retain gradients while others run backward") {
  constexpr int thread_count = 4;
  const Tensor w = ones({2}, {.requires_grad = true});
  std::vector<Tensor> shared;
  for (int i = 0; i < 200; ++i) shared.push_back(w.clone());
  std::atomic<int> calls = 0;
  std::vector<std::thread> threads;
  for (int i = 0; i < thread_count; ++i) {
    threads.emplace_back([&] {
      for (const Tensor& y : shared) {
        y.register_hook([&](const Tensor&) { ++calls; });
        y.retain_grad();
        y[0].backward();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(w.grad()[0].item<int>() == 200 * thread_count);
  calls = 0;
  for (const Tensor& y : shared) {
    CHECK(y.grad()[0].item<int>() == thread_count);
    y[0].backward();
  }
  CHECK(calls == 200 * thread_count);
}
