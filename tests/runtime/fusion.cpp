// What fusion saves: passes and memory. fusion_programs.cpp checks that it changes nothing else.

#include "tests/runtime/fusion.h"

#include <doctest/doctest.h>
#include <spool/runtime/unset.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "tests/support/array.h"
#include "tests/support/device.h"

using namespace spool;
using namespace spool::test;

namespace {

using Names = std::vector<std::string>;

constexpr int64_t side = 512;
constexpr int64_t matrix_bytes = side * side * 4;

struct Fusing {
  const FusionFrom fusion;
  const DeviceScope scope{test_device()};
  const Tensor a = randn({side, side});
  const Tensor b = randn({side, side});
};

int64_t in_use() { return memory_stats(test_device()).allocated_bytes; }

/// The most that `work` has taken from the allocator, even for a moment.
template <class Work>
int64_t peak_of(const Work& work) {
  empty_cache();
  const MemoryStats before = memory_stats(test_device());
  // The allocator's peak is raised out of the way, since it cannot be reset.
  const Tensor filler =
      empty({before.peak_allocated_bytes - before.allocated_bytes}, {.dtype = uint8});
  const int64_t peak = memory_stats(test_device()).peak_allocated_bytes;
  work();
  return memory_stats(test_device()).peak_allocated_bytes - peak;
}

template <class Work>
bool allocates(int64_t bytes, const Work& work) {
  return peak_of(work) >= bytes;
}

template <class Work>
void check_same_bits_unfused(const Work& work) {
  const std::string fused = bits_of(work());
  const FusionFrom off(FusionFrom::never);
  const bool is_same = bits_of(work()) == fused;
  CHECK(is_same);
}

#define CHECK_FAILS(expression, part) \
  CHECK_THROWS_WITH_AS(static_cast<void>(expression), doctest::Contains(part), Error)

}  // namespace

TEST_CASE_FIXTURE(Fusing, "on any device, a chain is one pass, whose row names its ops") {
  CHECK(passes_of([&] { tanh(a * b + a[0]).wait_to_read(); }) == Names{"mul+add+tanh"});
  CHECK(passes_of([&] { (a + b).wait_to_read(); }) == Names{"add"});
  Tensor y;
  CHECK(passes_of([&] { y = ((a * 2).t().to(bfloat16) + 1)[Slice(1, none)] > 0; }) ==
        Names{"mul+to+add+gt"});
  CHECK(passes_of([&] { y = exp(a - b).sum(1); }) == Names{"sub+exp+sum"});
  CHECK(passes_of([&] { static_cast<void>(exp(a)); }).empty());
}

TEST_CASE_FIXTURE(Fusing, "on any device, a chain runs into its target, and has several outputs") {
  const Tensor target = ones({side, side});
  const Tensor other = ones({side, side});
  const auto step = [&] {
    other.mul_(0.9).add_(a * 0.1);
    target.sub_(sqrt(abs(other)) * target);
  };
  CHECK_FALSE(allocates(matrix_bytes, [&] { CHECK(passes_of(step).size() == 1); }));
  CHECK(passes_of([&] { add_out(target, a * b, 1); }) == Names{"mul+add"});
  CHECK(passes_of([&] { target[Slice(1, none)].add_(exp(a[Slice(0, -1)])); }) == Names{"exp+add"});
  Tensor sine;
  Tensor cosine;
  CHECK(passes_of([&] {
          const Tensor angle = a * b;
          sine = sin(angle);
          cosine = cos(angle);
        }).size() == 1);
}

TEST_CASE_FIXTURE(Fusing, "on any device, backward is fused too") {
  const Tensor x = a.clone().requires_grad_();
  const Tensor y = b.clone().requires_grad_();
  const Tensor z = tanh(x * y + 1) * x;
  z.wait_to_read();
  CHECK(passes_of([&] { z.backward(a); }).size() == 1);
}

TEST_CASE_FIXTURE(Fusing, "on any device, distances never allocate the broadcast difference") {
  const Tensor p = randn({96, 1, 64}).requires_grad_();
  const Tensor c = randn({100, 64}).requires_grad_();
  CHECK_FALSE(allocates(96 * 100 * 64 * 4 / 2, [&] {
    const Tensor distances = square(p - c).sum(2);
    wait_all();
    distances.mean().backward();
    wait_all();
  }));
  check_same_bits_unfused([&] { return square(p - c).sum(2); });
}

TEST_CASE_FIXTURE(Fusing, "a closing reduction adds in the same order, over any axes") {
  for (const Shape& shape : {Shape{70000, 1, 1}, Shape{2, 40000, 1}, Shape{20000, 2, 3},
                             Shape{70, 1500, 2}, Shape{5000, 3, 17}, Shape{3, 9, 5000}}) {
    const Tensor x = randn(shape);
    for (const Dims& dims : {Dims{0}, Dims{1}, Dims{2}, Dims{0, 1}, Dims{0, 2}, Dims{0, 1, 2}}) {
      CAPTURE(to_string(shape) + to_string(dims));
      check_same_bits_unfused([&] { return (x * 1e3 + x[0]).sum(dims); });
      check_same_bits_unfused([&] { return (x.to(float64) / 3).sum(dims); });
      check_same_bits_unfused([&] { return (x.to(float64) / 3).var(dims); });
      check_same_bits_unfused([&] { return (x.to(bfloat16) * 3).mean(dims); });
      check_same_bits_unfused([&] { return (x.permute({2, 0, 1}) + 1).argmax(dims); });
      check_same_bits_unfused([&] { return (x > 0).sum(dims); });
    }
  }
}

TEST_CASE_FIXTURE(Fusing, "programs with many steps or many inputs are cut") {
  Tensors terms;
  for (int i = 0; i < 70; ++i) terms.push_back(a[{Slice(i, i + 300), Slice(0, 300)}]);
  check_same_bits_unfused([&] {
    Tensor total = terms[0];
    for (const Tensor& term : terms) total = term * 0.5 + total * 0.99;
    return total;
  });
  check_same_bits_unfused([&] {
    Tensors level = terms;
    for (Tensor& term : level) term = abs(term * 2 - 1);
    for (size_t i = 0; i + 1 < level.size(); i += 2) {
      level.push_back(std::move(level[i]) + std::move(level[i + 1]));
    }
    return level.back();
  });
}

TEST_CASE("a running total keeps no history") {
  const FusionFrom fusion(2);
  const int64_t before = memory_stats().allocated_bytes;
  Tensor total = zeros({2048});
  const Tensor in_place = zeros({2048});
  const Tensor one = ones({2048});
  const int steps = runs_slowly ? 2000 : 50000;
  for (int step = 0; step < steps; ++step) {
    total = total + one;
    in_place.add_(ones({2048}));
  }
  CHECK(memory_stats().allocated_bytes - before <= 3 * 2048 * 4);
  CHECK(total.min().item<int>() == steps);
  CHECK(in_place.max().item<int>() == steps);
}

TEST_CASE_FIXTURE(Fusing, "pending results hold no more memory than their values would") {
  const int64_t before = in_use();
  Tensors parts;
  CHECK_FALSE(allocates(3 * matrix_bytes, [&] {
    for (int i = 0; i < 4; ++i) parts.push_back(ones({side, side})[Slice(0, side / 4)] * 2);
  }));
  CHECK(in_use() - before == matrix_bytes);
  // A result takes the memory of a temporary.
  CHECK_FALSE(allocates(2 * matrix_bytes, [&] { relu(ones({side, side}) - b).wait_to_read(); }));
}

TEST_CASE_FIXTURE(Fusing, "fusion does not raise the peak of memory") {
  const auto check = [](const auto& work) {
    const auto finish = [&] { work().wait_to_read(); };
    const int64_t fused = peak_of(finish);
    check_same_bits_unfused(work);
    const FusionFrom off(FusionFrom::never);
    CHECK(fused <= peak_of(finish));
  };
  SUBCASE("of a total of values that are read through two views") {
    check([&] {
      Tensor total = zeros({side - 1, side});
      for (int i = 0; i < 12; ++i) {
        const Tensor field = a * i;
        total = total + (field[Slice(1, none)] - field[Slice(0, -1)]);
      }
      return total;
    });
  }
  SUBCASE("of a total of values that are broadcast") {
    check([&] {
      Tensor total = zeros({2, side, side});
      for (int i = 0; i < 12; ++i) total = total + a * i;
      return total;
    });
  }
  SUBCASE("of a count that depends on each step of a loop") {
    check([&] {
      Tensor x = zeros_like(a);
      Tensor y = zeros_like(a);
      Tensor count = zeros({side, side}, {.dtype = int32});
      for (int i = 0; i < 30; ++i) {
        const Tensor next = x * x - y * y + a;
        y = 2 * x * y + b;
        x = next;
        count += x * x + y * y < 4;
      }
      return count;
    });
  }
  SUBCASE("of a write after a small read") {
    check([&] {
      const Tensor x = a.clone();
      Tensor mask = x > 0;
      x.neg_().wait_to_read();
      return mask;
    });
  }
  SUBCASE("of a result while another holds a larger input") {
    check([&] {
      Tensor mask = a.clone() > 0;
      (a * b).wait_to_read();
      return mask;
    });
  }
}

TEST_CASE_FIXTURE(Fusing, "on any device, a write to a small input stores no broadcast of it") {
  const Tensor p = randn({96, 1, 64});
  const Tensor c = randn({100, 64});
  const Tensor expected = square(p - c).sum(2);
  CHECK_FALSE(allocates(96 * 100 * 64 * 4 / 2, [&] {
    const Tensor difference = p - c;
    c.zero_();
    p.add_(1);
    CHECK((square(difference).sum(2) == expected).all().item<bool>());
  }));
}

TEST_CASE_FIXTURE(Fusing, "on any device, a chain runs into a part of a pending target") {
  CHECK(passes_of([&] {
          Tensor y = a * 2;
          y[Slice(1, none)] += exp(b[Slice(0, -1)]);
        }) == Names{"exp+add", "mul"});
}

TEST_CASE_FIXTURE(Fusing, "thousands of pending results are still one pass each") {
  const FusionFrom fusion(2);
  const Tensor x = ones({8});
  Tensors results;
  CHECK(passes_of([&] {
          for (int i = 0; i < 2000; ++i) results.push_back(abs(x * 2 - 3) + 1);
        }) == Names(2000, "mul+sub+abs+add"));
}

TEST_CASE_FIXTURE(Fusing,
                  "a write through a pointer, taken before or after, reaches no earlier op") {
  const Tensor x = ones({side, side});
  const Tensor before = x * 2;
  auto* elements = x.data_ptr<float>();
  const Tensor after = (a - a) + x * 3;
  elements[0] = 100;
  CHECK(before.max().item<float>() == 2);
  CHECK(after.max().item<float>() == 3);
}

TEST_CASE_FIXTURE(Fusing, "errors come from the op, and DetectNan names the single op") {
  const Tensor whole = zeros({side, side}, {.dtype = int64});
  CHECK_FAILS((whole + 1) % (whole * 2), "remainder: ");
  CHECK_FAILS((whole + 1) % 0, "remainder: ");
  if (!is_sanitized) {
    CHECK_THROWS_AS(static_cast<void>(ones({1 << 24, 1}) + ones({1 << 24})), OutOfMemory);
  }
  const Tensor pending = sqrt(-abs(a) - 1);
  const DetectNan detect;
  CHECK_FAILS(log(-abs(a) - 1) * 2, "log: made a NaN");
  CHECK_FAILS(pending + 1, "add: its input holds a NaN");
}

TEST_CASE_FIXTURE(Fusing, "threads read one result while another writes its input") {
  const Tensor x = zeros({side, side});
  for (int round = 0; round < (runs_slowly ? 5 : 50); ++round) {
    Tensor y;
    std::thread([&] { y = x * 2 + 1; }).join();
    std::atomic<int> right{0};
    std::vector<std::thread> readers;
    for (int i = 0; i < 3; ++i) {
      readers.emplace_back([&, i] {
        const Tensor seen = i == 0   ? y[{3, 4}]
                            : i == 1 ? (y + 0).max()
                                     : y.t().contiguous()[{0, 0}];
        right += seen.item<int>() == 2 * round + 1 ? 1 : 0;
      });
    }
    x.add_(1);
    x.wait_to_read();
    for (std::thread& reader : readers) reader.join();
    CHECK(right == 3);
  }
}

TEST_CASE_FIXTURE(Fusing, "a fork leaves both sides the pending work" *
                              doctest::skip(is_sanitized || is_emulated)) {
  const Tensor y = ones({side, side}) * 3 + 4;
  std::atomic<bool> is_done{false};
  std::thread busy([&] {
    while (!is_done) exp(a * b).wait_to_read();
  });
  for (int i = 0; i < 5; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      wait_all();
      _exit(y.max().item<int>());
    }
    int status = 0;
    waitpid(child, &status, 0);
    CHECK(WEXITSTATUS(status) == 7);
  }
  is_done = true;
  busy.join();
  CHECK(y.min().item<int>() == 7);
}

TEST_CASE_FIXTURE(Fusing,
                  "on any device, an unset tensor cannot be read until it is written whole") {
  for (const int64_t size : {int64_t{3}, side}) {
    const Tensor x = empty({size, side});
    detail::mark_unset(x, "load it first");
    CHECK(detail::is_unset(x[0]));
    CHECK_FAILS(x + 1, "add: load it first");
    CHECK_FAILS(x.mul_(0), "mul_: load it first");
    CHECK_FAILS(x.sum(), "load it first");
    CHECK_FAILS(x.to(Device::cpu()).to_vector<float>(), "load it first");
    CHECK_FAILS(x.data_ptr(), "load it first");
    CHECK_FAILS(x[0].fill_(1), "load it first");
    CHECK_NOTHROW(wait_all());
    x.copy_(ones({size, side}) * 2);
    CHECK_FALSE(detail::is_unset(x));
    CHECK(x.mean().item<float>() == 2);
  }
}
