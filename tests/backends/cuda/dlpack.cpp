// The order of spool's work and another library's, which only the emulation can show.

#include <spool/dlpack.h>
#include <spool/spool.h>

#include <algorithm>
#include <optional>
#include <thread>

#include "tests/backends/cuda/compare.h"
#include "tests/backends/cuda/other_library.h"

using namespace spool;
using namespace spool::test;

namespace {

/// Enough for ops to be fused.
constexpr int64_t count = 1 << 16;

/// Adds the first GPU's tag to an address, or takes it off.
float* retagged(void* address) {
  return reinterpret_cast<float*>(reinterpret_cast<uintptr_t>(address) ^
                                  uintptr_t{1} << detail::gpu::emulation::tag_shift);
}

/// The other library's tensor.
struct Foreign {
  std::vector<float> values = std::vector<float>(count);
  int64_t size = count;
  /// Whether spool's work had finished when the deleter ran.
  std::optional<bool> was_idle = {};
  DLManagedTensor managed = {
      {retagged(values.data()), {kDLCUDA, 0}, 1, {kDLFloat, 32, 1}, &size, nullptr, 0},
      this,
      [](DLManagedTensor* self) {
        static_cast<Foreign*>(self->manager_ctx)->was_idle = other_library().spool_has_finished();
      }};
};

/// With the default stream and a named one, each in and out of an AsyncScope.
void in_each_setting(const std::function<void(void* stream)>& check) {
  const DeviceScope scope(gpu);
  for (void* stream : {static_cast<void*>(nullptr), other_library().make_stream()}) {
    for (const bool is_async : {false, true}) {
      INFO("named stream: ", stream != nullptr, ", AsyncScope: ", is_async);
      std::optional<AsyncScope> async;
      if (is_async) async.emplace();
      check(stream);
    }
  }
}

}  // namespace

TEST_SUITE_BEGIN("DLPack" * doctest::skip(!is_emulated()));

TEST_CASE("DLPack: the consumer starts after the work that writes or reads an export") {
  in_each_setting([](void* stream) {
    const Tensor x = ones({count}) * 2 + 1;
    const Tensor reader = x * 2;
    DLManagedTensor* exported = to_dlpack(x, stream);
    CHECK(other_library().follows_spool(stream));
    CHECK(other_library().spool_has_finished() == (stream == nullptr));
    float* values = retagged(exported->dl_tensor.data);
    CHECK(std::exchange(values[count - 1], 0) == 3);
    CHECK(reader[-1].item<float>() == 6);
    exported->deleter(exported);
  });
}

TEST_CASE("DLPack: exported memory is not reused before the consumer's queued work") {
  in_each_setting([](void* stream) {
    DLManagedTensor* exported = to_dlpack(full({count}, 3.0), stream);
    float seen = 0;
    other_library().queue(stream,
                          [&seen, values = retagged(exported->dl_tensor.data)] { seen = *values; });
    std::thread(exported->deleter, exported).join();
    full({count}, 4.0).wait_to_read();
    other_library().finish(stream);
    CHECK(seen == 3);
  });
}

TEST_CASE("DLPack: an import is read after the producer's queued work") {
  in_each_setting([](void* stream) {
    Foreign foreign;
    other_library().queue(stream, [&] { std::ranges::fill(foreign.values, 2.0F); });
    CHECK(from_dlpack(&foreign.managed, stream).sum().item<float>() == 2 * count);
    other_library().finish(stream);
  });
}

TEST_CASE("DLPack: imported memory goes back only after spool's queued work") {
  in_each_setting([](void* stream) {
    Foreign foreign;
    Tensor x = from_dlpack(&foreign.managed, stream);
    const Tensor y = x + 1;
    std::thread([&] { x = Tensor(); }).join();
    CHECK(foreign.was_idle == std::optional(true));
    std::ranges::fill(foreign.values, 9.0F);
    CHECK(y.sum().item<float>() == count);
  });
}

TEST_CASE("DLPack: a deleter leaves a kernel's fault for the next wait") {
  Foreign foreign;
  index_select(from_dlpack(&foreign.managed), 0, tensor({count}).to(gpu));
  CHECK(foreign.was_idle == std::optional(true));
  CHECK_MENTIONS(error_from(wait_all), "out of range");
}

TEST_SUITE_END();
