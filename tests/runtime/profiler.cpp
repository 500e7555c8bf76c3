#include <doctest/doctest.h>
#include <spool/spool.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>
#include <thread>

#include "tests/support/device.h"

using namespace spool;
using spool::test::test_device;

namespace {

ProfileRow row_of(const Profiler& profiler, const std::string& op, bool backward = false) {
  for (const ProfileRow& row : profiler.rows()) {
    if (row.op == op && row.backward == backward) return row;
  }
  return {};
}

nlohmann::json trace_of(const Profiler& profiler) {
  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("spool_trace_" + std::to_string(getpid()));
  profiler.save_trace(path);
  nlohmann::json trace = nlohmann::json::parse(std::ifstream(path));
  std::filesystem::remove(path);
  return trace;
}

}  // namespace

TEST_CASE("on any device, the profiler counts calls and bytes, forward and backward") {
  const DeviceScope scope(test_device());
  const Tensor a = ones({4, 8}).requires_grad_();
  const Tensor b = ones({8, 2}).requires_grad_();
  std::optional<AsyncScope> async;
  SUBCASE("at once") {}
  SUBCASE("queued") { async.emplace(); }

  Profiler profiler;
  for (int i = 0; i < 3; ++i) exp(matmul(a, b)).sum().backward();
  profiler.stop();
  static_cast<void>(exp(a));

  CHECK(row_of(profiler, "exp").calls == 3);
  CHECK(row_of(profiler, "exp").bytes == 3 * (8 + 8) * 4);
  CHECK(row_of(profiler, "matmul").bytes == 3 * (32 + 16 + 8) * 4);
  CHECK(row_of(profiler, "matmul", true).calls == 3);
  CHECK(row_of(profiler, "matmul", true).bytes >= 2 * row_of(profiler, "matmul").bytes);
  CHECK(row_of(profiler, "exp", true).calls == 3);
  CHECK(row_of(profiler, "mul").calls == 0);
  double previous = 1e9;
  for (const ProfileRow& row : profiler.rows()) {
    CHECK(row.seconds <= std::exchange(previous, row.seconds));
  }
  CHECK(profiler.table().find("backward") != std::string::npos);
  CHECK(profiler.table() == profiler.table());
}

TEST_CASE("the profiler counts the bytes that a broadcast or a lookup touches") {
  const Tensor matrix = ones({100, 10});
  const Tensor row = ones({10}).expand({100, 10});
  const Tensor index = tensor({3});
  const Profiler profiler;
  (matrix + row).wait_to_read();
  static_cast<void>(index_select(matrix, 0, index));
  CHECK(row_of(profiler, "add").bytes == (1000 + 10 + 1000) * 4);
  CHECK(row_of(profiler, "index_select").bytes == (10 + 10) * 4 + 8);
}

TEST_CASE("profilers nest, see every thread, and leave out what was queued before them") {
  const Tensor x = ones({4});
  {
    const AsyncScope async;
    for (int i = 0; i < 100; ++i) x.cos_();
  }
  const Profiler outer;
  sin(x).wait_to_read();
  {
    const Profiler inner;
    const auto work = [&] {
      for (int i = 0; i < 100; ++i) sin(x).wait_to_read();
    };
    std::thread other(work);
    work();
    other.join();
    CHECK(row_of(inner, "sin").calls == 200);
  }
  sin(x).wait_to_read();
  REQUIRE(outer.rows().size() == 1);
  CHECK(row_of(outer, "sin").calls == 202);
}

TEST_CASE("the trace is JSON with an event for each kernel, whatever an op is called") {
  const Tensor x = ones({3}).requires_grad_();
  const Tensor y = record("my \"op\"\n\xff", x.detach() + 1, {x}, saved(),
                          [](const Tensor& grad) { return grad * 2; });
  const Tensor seed = ones({3});
  Profiler profiler;
  CHECK(trace_of(profiler)["traceEvents"].empty());
  std::thread([&] { exp(seed).wait_to_read(); }).join();
  y.backward(seed);
  profiler.stop();

  const nlohmann::json events = trace_of(profiler)["traceEvents"];
  REQUIRE(events.size() == 2);
  CHECK(events[0]["name"] == "exp");
  CHECK(events[0]["ph"] == "X");
  CHECK(events[0]["args"]["output"] == "float32 [3] on cpu");
  CHECK(events[0]["dur"].get<double>() == doctest::Approx(row_of(profiler, "exp").seconds * 1e6));
  CHECK(events[1]["name"] == "my \"op\"\n\uFFFD backward");
  CHECK(events[1]["args"]["kernel"] == "mul");
  CHECK(events[1]["ts"] >= events[0]["ts"]);
  CHECK(events[1]["tid"] != events[0]["tid"]);
  CHECK_THROWS_WITH_AS(profiler.save_trace("/no/such/folder/trace.json"),
                       doctest::Contains("/no/such/folder"), Error);
}
