#include <spool/dlpack.h>
#include <spool/spool.h>

#include <future>
#include <thread>

#include "tests/backends/cuda/child.h"
#include "tests/backends/cuda/compare.h"
#include "tests/backends/cuda/other_library.h"

using namespace spool;
using namespace spool::test;

namespace {

/// Enough for ops to be fused.
constexpr int64_t count = 1 << 16;

/// What a child inherits.
struct Inherited {
  Tensor x = ones({count}, {.device = gpu});
  Tensor imported = from_dlpack(to_dlpack(x.clone()));
  DLManagedTensor* exported = to_dlpack(x.clone());
  Tensor pending = x.clone() + x.clone();

  void release() {
    x = imported = pending = Tensor();
    exported->deleter(exported);
  }
};

/// Lists what did not go as it should.
std::string use_in_child(Inherited& inherited) {
  std::string wrong;
  if (ones({count}).sum().item<int>() != count) wrong += "the CPU;";
  if (device_count(DeviceType::cuda) != 0) wrong += "device_count;";
  wait_all();
  empty_cache();
  const std::function<void()> refused[] = {[&] { inherited.x.sum(); },
                                           [&] { inherited.x.wait_to_read(); },
                                           [&] { inherited.pending.to(Device::cpu()); },
                                           [] { empty({2}, {.device = gpu}); },
                                           [] { ones({2}).to(Device::cuda(1)); },
                                           [] { memory_stats(gpu); }};
  for (size_t i = 0; i < std::size(refused); ++i) {
    if (error_from(refused[i]).find("was forked") == std::string::npos)
      wrong += std::to_string(i) + ";";
  }
  inherited.release();
  return wrong;
}

}  // namespace

TEST_CASE("fork: a child is refused the GPU, and can use the CPU, free and exit") {
  Inherited inherited;
  CHECK(result_in_child([&] { return use_in_child(inherited); }) == "");
  CHECK(inherited.pending.sum().item<int>() == 2 * count);
  inherited.release();
}

TEST_CASE("fork: also while another thread holds the GPU's locks" * doctest::skip(!is_emulated())) {
  Inherited inherited;
  const Tensor index = zeros({1}, {.dtype = int64, .device = gpu});
  const Tensor table = zeros({1}, {.device = gpu});
  const Tensor value = ones({1}, {.device = gpu});
  wait_all();
  empty_cache();
  std::promise<void> is_inside;
  std::promise<void> has_forked;
  std::thread holder([&] {
    other_library().interrupt_allocation([&] {
      is_inside.set_value();
      has_forked.get_future().wait();
    });
    // Its first allocation is its kernel's scratch memory.
    index_add_(table, 0, index, value);
  });
  is_inside.get_future().wait();
  CHECK(result_in_child([&] { return use_in_child(inherited); }) == "");
  has_forked.set_value();
  holder.join();
  inherited.release();
}
