#include <doctest/doctest.h>
#include <spool/spool.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <functional>
#include <future>
#include <optional>
#include <thread>

#include "tests/runtime/probe.h"
#include "tests/support/array.h"
#include "tests/support/device.h"

using namespace spool;
using namespace spool::test;

namespace {

using Values = std::vector<float>;

/// Enough elements for a kernel to take the whole thread pool.
constexpr int64_t large = 1 << 16;

/// Sets the thread count for a test, and leaves no work or error behind it.
template <int Count>
struct WithThreads {
  const int before = get_num_threads();
  WithThreads() { set_num_threads(Count); }
  ~WithThreads() {
    CHECK_NOTHROW(wait_all());
    set_num_threads(before);
  }
};
using TwoThreads = WithThreads<2>;
using FourThreads = WithThreads<4>;

Values values(const Tensor& x) { return x.to_vector<float>(); }

/// Its kernel fails with a message that holds `index`.
Tensor bad_gather(int64_t index = 7) { return index_select(ones({3}), 0, tensor({0, 1, index})); }

#define CHECK_FAILS(expression, part) \
  CHECK_THROWS_WITH_AS(static_cast<void>(expression), doctest::Contains(part), Error)

/// Steps of every kind on a few shared tensors, with nothing read until the end.
Tensors run_program(uint64_t seed, int64_t side, Device device) {
  Random random(seed);
  manual_seed(seed);
  const DeviceScope scope(device);
  const Tensor weight = randn({side, side}).requires_grad_();
  Tensors pool = {randn({side, side}), rand({side, side}).t(), ones({side, side})};
  const auto pick = [&]() -> Tensor& { return pool[random.integer(0, 2)]; };
  for (int step = 0; step < 40; ++step) {
    Tensor& a = pick();
    Tensor b = pick();
    const int64_t row = random.integer(0, side - 1);
    switch (random.integer(0, 10)) {
      case 0:
        a = tanh(a * 0.5 + b);
        break;
      case 1:
        a.mul_(0.5).add_(b.t());
        break;
      case 2:
        a[row] = b[side - 1 - row];
        break;
      case 3:
        a = b.t();
        break;
      case 4:
        a[Slice(none, none, 2)].normal_();
        break;
      case 5:
        a = dropout(b, 0.3) - b.mean(0);
        break;
      case 6:
        a = index_select(b, 0, randint(0, side, {side}));
        break;
      case 7:
        a.masked_fill_(b > 0.5, -1);
        break;
      case 8:
        a = a.to(Device::cpu()).sin().to(device);
        break;
      case 9:
        (softmax(weight * a, 1) * b + sin(weight.t()) * weight).sum().backward();
        break;
      default:
        if (weight.grad().defined()) a = tanh(weight.grad()) + weight.grad().sum() * 1e-4;
    }
  }
  if (weight.grad().defined()) pool.push_back(weight.grad());
  return pool;
}

void check_same_bits(const Tensors& got, const Tensors& expected) {
  REQUIRE(got.size() == expected.size());
  for (size_t i = 0; i < got.size(); ++i) {
    CHECK(got[i].strides() == expected[i].strides());
    const Values a = values(got[i]);
    const Values b = values(expected[i]);
    CHECK(std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0);
  }
}

Tensors train(Device device) {
  manual_seed(0);
  const DeviceScope scope(device);
  nn::Linear first(8, 16);
  nn::Linear second(16, 3);
  Tensors parameters = nn::parameters(first);
  for (const Tensor& each : nn::parameters(second)) parameters.push_back(each);
  optim::Adam optimizer(parameters, {.lr = 0.01});
  for (int step = 0; step < 30; ++step) {
    optimizer.zero_grad();
    const Tensor hidden = dropout(relu(first(randn({12, 8}))), 0.2);
    cross_entropy(second(hidden), randint(0, 3, {12})).backward();
    optimizer.step();
  }
  return parameters;
}

int exit_status_of(const std::function<void()>& child) {
  std::fflush(nullptr);
  const pid_t id = fork();
  if (id == 0) child();
  int status = -1;
  waitpid(id, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

}  // namespace

TEST_CASE("on any device, queued programs give the same bits and layouts") {
  const int programs = runs_slowly ? 30 : 100;
  for (int seed = 0; seed < programs; ++seed) {
    CAPTURE(seed);
    const int64_t side = seed % 10 == 0 && test_device().is_cpu() ? 200 : 1 + seed % 7;
    const Tensors expected = run_program(seed, side, test_device());
    const AsyncScope async;
    check_same_bits(run_program(seed, side, test_device()), expected);
  }
}

TEST_CASE_FIXTURE(FourThreads, "on any device, queued training gives the same weights") {
  const Tensors expected = train(test_device());
  const AsyncScope async;
  check_same_bits(train(test_device()), expected);
}

TEST_CASE_FIXTURE(TwoThreads, "on any device, only what depends on unfinished work waits for it") {
  HeldCopy held(tensor({1.0, 2.0}));
  const AsyncScope async;
  const Tensor dependent = (held.result.to(test_device()) + 1).to(Device::cpu()) * 2;
  const Tensor independent = full({2}, 3.0, {.device = test_device()}) + 1;
  CHECK(values(independent) == Values{4, 4});
  CHECK(held.is_held());
  held.release_when_awaited();
  CHECK(values(dependent) == Values{4, 6});
}

TEST_CASE_FIXTURE(TwoThreads, "on any device, a bad index is thrown by a wait, once by wait_all") {
  const DeviceScope scope(test_device());
  const AsyncScope async;
  const Tensor on_host = bad_gather().to(Device::cpu());
  CHECK_FAILS(on_host.wait_to_read(), "index 7");
  CHECK_NOTHROW(wait_all());
  static_cast<void>(bad_gather(9));
  CHECK_FAILS(wait_all(), "index 9");
  CHECK(values(ones({2}) + 1) == Values{2, 2});
}

TEST_CASE_FIXTURE(TwoThreads, "a wait puts its own work before an older queue") {
  std::atomic<int> finished{0};
  const std::function<void()> count = [&] { ++finished; };
  int finished_before_wanted = -1;
  const std::function<void()> note = [&] { finished_before_wanted = finished; };
  const Tensor source = ones({large});
  HeldCopy held(source);
  const AsyncScope async;
  for (int i = 0; i < 20; ++i) probe(empty({large}), source, count);
  CHECK((ones({2}) + 1).sum().item<float>() == 4);
  CHECK(held.is_held());

  const Tensor wanted = empty({large});
  probe(wanted, source, note);
  held.release_when_awaited();
  wanted.wait_to_read();
  wait_all();
  CHECK(finished_before_wanted == 0);
  CHECK(finished == 20);
}

TEST_CASE_FIXTURE(TwoThreads, "a write waits for earlier readers, and a read does not") {
  Tensor x = tensor({1.0, 2.0});
  HeldCopy held(x);
  x.wait_to_read();
  CHECK(x[0].item<float>() == 1);
  CHECK(values(x + 1) == Values{2, 3});
  CHECK(deserialize(serialize({{"x", x}})).size() == 1);
  CHECK(held.is_held());

  held.release_when_awaited();
  SUBCASE("a queued op") {
    const AsyncScope async;
    x[1] = 5;
  }
  SUBCASE("an op outside the scope") { x[1] = 5; }
  SUBCASE("an op on another thread") {
    std::thread([&] { x[1] = 5; }).join();
  }
  SUBCASE("a pointer") { x.data_ptr<float>()[1] = 5; }
  SUBCASE("an accessor") { x.accessor<float, 1>()[1] = 5; }
  CHECK(values(x) == Values{1, 5});
  CHECK(values(held.result) == Values{1, 2});
}

TEST_CASE_FIXTURE(TwoThreads, "every way of reading waits, after the scope and on any thread") {
  HeldCopy held(tensor({1.0, 2.0}));
  const Tensor& x = held.result;
  held.release_when_awaited();
  SUBCASE("item") { CHECK(x[1].item<float>() == 2); }
  SUBCASE("an op") { CHECK(values(x * 2) == Values{2, 4}); }
  SUBCASE("a mask") { CHECK(x[x > 1].numel() == 1); }
  SUBCASE("a pointer") { CHECK(x.data_ptr<float>()[1] == 2); }
  SUBCASE("saving") { CHECK(values(deserialize(serialize({{"x", x}})).at("x")) == Values{1, 2}); }
  SUBCASE("a thread") {
    CHECK(std::async([&] { return values(x); }).get() == Values{1, 2});
  }
  CHECK_FALSE(held.is_held());
}

TEST_CASE_FIXTURE(TwoThreads, "borrowed memory is done with when an op returns") {
  HeldCopy held(tensor({1.0, 2.0}));
  const AsyncScope async;
  Values buffer = {10, 20};
  const Tensor copy = tensor(buffer);
  CHECK(held.is_held());
  held.release_when_awaited();
  const Tensor sum = held.result + from_blob(buffer.data(), {2});
  buffer.assign(2, 0);
  CHECK(values(sum) == Values{11, 22});
  CHECK(values(copy) == Values{10, 20});
  from_blob(buffer.data(), {2}).copy_(sum * 2);
  CHECK(buffer == Values{22, 44});
}

TEST_CASE_FIXTURE(TwoThreads, "borrowed memory follows the storage that it lies in") {
  Tensor x = zeros({3});
  const Tensor tail = from_blob(x.data_ptr<float>() + 1, {2});
  HeldCopy held(tensor({1.0, 2.0, 3.0}));
  const AsyncScope async;
  x += held.result;
  const Tensor before = x + held.result;
  held.release_when_awaited();
  SUBCASE("by an op") { CHECK(values(tail + 0) == Values{2, 3}); }
  SUBCASE("by item") { CHECK(tail[0].item<float>() == 2); }
  tail.fill_(9);
  CHECK(values(before) == Values{2, 4, 6});
  CHECK(values(x) == Values{1, 9, 9});
}

TEST_CASE_FIXTURE(TwoThreads, "a temporary's buffer is reused though work on it is queued") {
  HeldCopy held(ones({2048}));
  const AsyncScope async;
  const int64_t before = memory_stats().allocations;
  const Tensor y = ((held.result + 1) * 2 - 1).abs();
  CHECK(memory_stats().allocations == before + 1);
  held.release();
  CHECK(y.sum().item<float>() == 3 * 2048);
}

TEST_CASE_FIXTURE(TwoThreads,
                  "a queued chain reuses the memory of values that no tensor refers to") {
  const auto chain = [](Tensor x) {
    Tensors kept;
    for (int i = 0; i < 12; ++i) {
      const Tensor rows = x.flip({0}) + x[Slice(1, 2)];
      x = rows.t() * x[Slice(none, none, -1)].cos();
      if (i % 5 == 0) kept.push_back(rows);
      x[i % 3] += 1;
    }
    kept.push_back(x);
    return kept;
  };
  for (const int64_t side : {3, 40}) {
    const Tensor start = rand({side, side});
    const Tensors expected = chain(start);
    HeldCopy held(start);
    const AsyncScope async;
    const Tensors got = chain(held.result);
    held.release();
    check_same_bits(got, expected);
  }
}

TEST_CASE_FIXTURE(TwoThreads, "an error reaches what depends on it and nothing else") {
  std::optional<AsyncScope> async(std::in_place);
  const Tensor input = ones({3});
  const Tensor bad = bad_gather();
  const Tensor dependent = (bad + input).sum();
  Tensor updated = zeros({2, 3});
  updated[0] += bad;
  const Tensor unrelated = input * 2;
  CHECK(values(unrelated) == Values{2, 2, 2});
  CHECK(values(input) == Values{1, 1, 1});
  CHECK_FAILS(dependent.item<float>(), "index_select: index 7 is out of range");
  CHECK_NOTHROW(wait_all());

  // The values were never made, so no later read may succeed.
  CHECK_FAILS(bad.wait_to_read(), "index 7");
  CHECK_FAILS(bad.data_ptr(), "index 7");
  CHECK_FAILS(values(bad * 2), "index 7");
  SUBCASE("in the scope") {}
  SUBCASE("after the scope") {
    async.reset();
    CHECK_FAILS(bad * 2, "index 7");
  }
  const auto write_part_and_read = [&] {
    updated[0] = 1;
    return values(updated);
  };
  CHECK_FAILS(write_part_and_read(), "index 7");
  updated.copy_(input);
  CHECK(values(updated) == Values(6, 1));
  add_out(bad, input, input);
  CHECK(values(bad) == Values{2, 2, 2});
  matmul_out(dependent, input, input);
  CHECK(dependent.item<float>() == 3);
}

TEST_CASE_FIXTURE(TwoThreads,
                  "arguments are checked at once, and wait_all throws the first error") {
  const AsyncScope async;
  CHECK_FAILS(ones({2}) + ones({3}), "do not broadcast");
  const Tensor first = bad_gather(5);
  const Tensor second = bad_gather(6);
  CHECK_FAILS(wait_all(), "index 5");
  CHECK_NOTHROW(wait_all());
  CHECK_FAILS(second.wait_to_read(), "index 6");
  CHECK_FAILS(values(second + first), "index 5");
}

TEST_CASE_FIXTURE(TwoThreads, "DetectNan throws from the op, and outlasts a queued error") {
  const AsyncScope async;
  const Tensor bad = bad_gather();
  const DetectNan detect;
  CHECK_FAILS(bad + 1, "index 7");
  CHECK_FAILS(log(-ones({2})), "log: made a NaN");
}

TEST_CASE_FIXTURE(TwoThreads, "the queue's length is bounded") {
  HeldCopy held(zeros({1}));
  std::atomic<int> issued{0};
  std::thread issuer([&] {
    const AsyncScope async;
    for (; issued < 6000; ++issued) held.result.add_(1);
  });
  wait_until([&] { return a_thread_is_blocked() || issued == 6000; });
  CHECK(issued >= 4000);
  CHECK(issued <= 4096);
  held.release();
  issuer.join();
  CHECK(held.result.item<float>() == 6000);
}

TEST_CASE_FIXTURE(TwoThreads, "the memory that only the queue holds is bounded, and comes back") {
  constexpr int64_t block = int64_t{64} << 20;
  const int64_t before = memory_stats().allocated_bytes;
  HeldCopy held(zeros({1}));
  std::atomic<int> issued{0};
  std::thread issuer([&] {
    const AsyncScope async;
    for (; issued < 20; ++issued) empty({block}, {.dtype = uint8})[Slice(0, 1)] = held.result;
  });
  wait_until([&] { return a_thread_is_blocked() || issued == 20; });
  CHECK(issued >= 7);
  CHECK(memory_stats().allocated_bytes - before <= 10 * block);
  CHECK(held.is_held());
  held.release();
  issuer.join();
  CHECK(memory_stats().allocated_bytes == before);
}

TEST_CASE_FIXTURE(FourThreads, "small kernels run side by side") {
  const HeldCopy first(ones({1}));
  const HeldCopy second(ones({1}));
  const HeldCopy third(ones({1}));
  CHECK((first.is_held() && second.is_held() && third.is_held()));
}

TEST_CASE_FIXTURE(FourThreads, "running kernels never have more threads than were set") {
  std::atomic<int> in_use{0};
  std::atomic<int> too_many{0};
  std::atomic<int> with_whole_pool{0};
  const std::function<void()> occupy = [&] {
    const int threads = get_num_threads();
    if ((in_use += threads) > 4) ++too_many;
    if (threads == 4) ++with_whole_pool;
    std::this_thread::yield();
    in_use -= threads;
  };
  const Tensor sources[] = {empty({8}), empty({large})};
  const AsyncScope async;
  for (int i = 0; i < 200; ++i) {
    const Tensor& source = sources[i % 10 == 0 ? 1 : 0];
    probe(empty_like(source), source, occupy);
  }
  wait_all();
  CHECK(too_many == 0);
  CHECK(with_whole_pool == 20);
}

TEST_CASE_FIXTURE(FourThreads, "threads queue work on shared tensors") {
  const Tensor weight = ones({5}).requires_grad_();
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&, i] {
      std::optional<AsyncScope> async;
      if (i != 0) async.emplace();
      for (int step = 0; step < 300; ++step) (weight * 3).sum().backward();
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(values(weight.grad()) == Values(5, 3600));
}

// The sanitizers and qemu do not let the child of a threaded process start threads safely.
TEST_CASE_FIXTURE(TwoThreads, "a fork leaves both sides the queue" *
                                  doctest::skip(is_sanitized || is_emulated)) {
  HeldCopy held(ones({large}));
  const AsyncScope async;
  Tensor x = held.result;
  for (int i = 0; i < 50; ++i) x = x + 1;
  held.release_when_awaited();
  CHECK(exit_status_of([&] { _exit(static_cast<int>((x + 1).mean().item<float>())); }) == 52);
  CHECK(x.mean().item<float>() == 51);
}

TEST_CASE("exit finishes queued work before static destructors" *
          doctest::skip(is_sanitized || is_emulated)) {
  static std::atomic<int> finished{0};
  static const std::function<void()> work = [] { ++finished; };
  CHECK(exit_status_of([] {
          // It is never destroyed, so only `exit` can wait for it.
          static auto& held = *new HeldCopy(ones({large}));
          const AsyncScope async;
          for (int i = 0; i < 10; ++i) probe(empty({large}), held.result, work);
          held.release_when_awaited();
          std::atexit([] { _exit(finished); });
          std::exit(0);
        }) == 10);
}
