// Times the asynchronous engine, and prints each figure beside its target. Publishing drops the
// lines that start with "target".

#include <spool/backends/cpu/threads/cores.h>
#include <spool/spool.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

namespace sp = spool;

namespace {

constexpr int rounds = 15;

double seconds_for(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

const char* verdict(bool is_met) { return is_met ? "met" : "MISSED"; }

void time_issuing() {
  const sp::Tensor a = sp::randn({1000, 1000});
  std::vector<double> issuing;
  std::vector<double> finishing;
  for (int round = 0; round < 3; ++round) {
    sp::empty_cache();
    std::vector<sp::Tensor> products;
    const sp::AsyncScope async;
    issuing.push_back(seconds_for([&] {
      for (int i = 0; i < 50; ++i) products.push_back(sp::matmul(a, a));
    }));
    finishing.push_back(issuing.back() + seconds_for(sp::wait_all));
  }
  const double share = 100 * median(issuing) / median(finishing);
  std::printf("\n50 products of 1000 x 1000: issued in %.2f ms, finished in %.0f ms\n",
              median(issuing) * 1e3, median(finishing) * 1e3);
  std::printf("  target: issued in under 1%% of that; %.2f%%, %s\n", share, verdict(share < 1));
}

/// Two independent chains of `step`, issued turn by turn or one after the other.
void time_chains(const char* name, const sp::Tensor& start,
                 const std::function<sp::Tensor(const sp::Tensor&)>& step) {
  int length = 100;
  const auto time = [&](bool is_async, bool interleaved) {
    std::optional<sp::AsyncScope> async;
    sp::Tensor chains[] = {start.clone(), start.clone()};
    if (is_async) async.emplace();
    return seconds_for([&] {
      for (int i = 0; i < 2 * length; ++i) {
        sp::Tensor& x = chains[interleaved ? i % 2 : i / length];
        x = step(x);
      }
      sp::wait_all();
    });
  };
  // The most that this machine's two cores can give: a thread for each chain, and no engine.
  const auto time_on_two_threads = [&] {
    const auto chain = [&] {
      sp::Tensor x = start.clone();
      for (int i = 0; i < length; ++i) x = step(x);
    };
    return seconds_for([&] {
      std::thread other(chain);
      { const sp::detail::cpu::OffThisCore elsewhere(other.native_handle()); }
      chain();
      other.join();
    });
  };
  constexpr double seconds_per_run = 0.02;
  length =
      static_cast<int>(length * seconds_per_run / std::min(time(false, true), time(false, true)));
  std::vector<double> plain;
  std::vector<double> interleaved;
  std::vector<double> consecutive;
  std::vector<double> ceiling;
  for (int round = 0; round < rounds; ++round) {
    plain.push_back(time(false, true));
    interleaved.push_back(plain.back() / time(true, true));
    consecutive.push_back(plain.back() / time(true, false));
    ceiling.push_back(plain.back() / time_on_two_threads());
  }
  std::printf("  %-26s %8.2f %11.2fx %11.2fx %7.2fx\n", name, median(plain) / (2 * length) * 1e6,
              median(interleaved), median(consecutive), median(ceiling));
  if (std::min(median(interleaved), median(consecutive)) < 1.5)
    std::printf("    target: 1.5x, MISSED\n");
}

void time_chains() {
  std::printf("Two chains of ops too small to thread, on 2 threads\n");
  std::printf("  %-26s %8s %12s %12s %8s\n", "op", "us/op", "turn by turn", "one by one",
              "ceiling");
  const auto sine = [](const sp::Tensor& x) { return sp::sin(x); };
  const auto tanh = [](const sp::Tensor& x) { return sp::tanh(x); };
  time_chains("tanh, 16000 float64", sp::rand({16000}, {.dtype = sp::float64}), tanh);
  time_chains("tanh, 16000 float32", sp::rand({16000}), tanh);
  time_chains("sin, 16000 float32", sp::rand({16000}), sine);
  time_chains("softmax, 64 x 64", sp::rand({64, 64}),
              [](const sp::Tensor& x) { return sp::softmax(x, 1); });
  const sp::Tensor mixing = sp::full({64, 64}, 1.0 / 64);
  time_chains("matmul, 64 x 64", sp::rand({64, 64}),
              [&](const sp::Tensor& x) { return sp::matmul(x, mixing); });
  time_chains("add, 16000 float32", sp::rand({16000}), [](const sp::Tensor& x) { return x + 1; });
  time_chains("sin, 1000 float32", sp::rand({1000}), sine);
}

void time_overhead() {
  constexpr int count = 20'000;
  const sp::Tensor x = sp::ones({16});
  const auto nanoseconds = [&] {
    std::vector<double> times;
    for (int round = 0; round < rounds; ++round) {
      times.push_back(seconds_for([&] {
        for (int i = 0; i < count; ++i) static_cast<void>(x + x);
        sp::wait_all();
      }));
    }
    return median(times) / count * 1e9;
  };
  std::printf("Adding 16 elements, in ns\n  %-34s %6.0f\n", "before any scope", nanoseconds());
  {
    const sp::AsyncScope async;
    std::printf("  %-34s %6.0f\n", "in an AsyncScope", nanoseconds());
  }
  {
    const sp::Profiler profiler;
    std::printf("  %-34s %6.0f\n", "under a Profiler", nanoseconds());
  }
  std::printf("  %-34s %6.0f\n\n", "after both have ended", nanoseconds());
}

}  // namespace

int main() {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  sp::set_num_threads(2);
  time_overhead();
  time_chains();
  time_issuing();
}
