// Shows two emulated GPUs. The addresses that they hand out carry the device's number in high bits,
// so host code that touches a GPU's memory crashes, as it would with a real one, and a kernel that
// is given another device's memory is refused.

#include <spool/backends/cuda/runtime/gpu.h>
#include <spool/backends/gpu_plugin.h>
#include <spool/tensor/fail.h>

#include <deque>
#include <vector>

#include "tests/backends/cuda/emulation/other_library.h"

namespace spool::detail::gpu {
namespace {

constexpr int device_count = 2;
using emulation::tag_shift;

uintptr_t tag_of(Device device) {
  return device.is_cpu() ? 0 : static_cast<uintptr_t>(device.index() + 1) << tag_shift;
}

std::byte* toggle_tag(std::byte* address, Device device) {
  return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(address) ^ tag_of(device));
}

class TaggedGpu final : public GpuBackend, public Allocator {
 public:
  explicit TaggedGpu(int index) : device_(Device::cuda(index)), gpu_(Gpu::at(index)) {}

  std::byte* allocate(int64_t bytes) override {
    return toggle_tag(gpu_.allocator().allocate(bytes), device_);
  }
  void release(std::byte* block, int64_t bytes) noexcept override {
    gpu_.allocator().release(toggle_tag(block, device_), bytes);
  }
  MemoryStats stats() override { return gpu_.allocator().stats(); }
  void empty_cache() override { gpu_.allocator().empty_cache(); }

  Allocator& allocator() override { return *this; }
  void wait() override { gpu_.wait(); }
  void synchronize() override { gpu_.synchronize(); }
  void wait_for_stream(void* stream) override { gpu_.wait_for_stream(stream); }
  void make_stream_wait(void* stream) override { gpu_.make_stream_wait(stream); }
  void abandon() noexcept override { gpu_.abandon(); }
  bool has(const Family& family, DType dtype) const override { return gpu_.has(family, dtype); }
  bool takes_channels_last_weights() const override { return gpu_.takes_channels_last_weights(); }
  void run(const Family& family, const void* kernel, const Operands& operands) override {
    emulation::note_kernel(device_.index());
    gpu_.run(family, kernel, Untagged(operands).operands);
  }

 private:
  struct Untagged {
    explicit Untagged(const Operands& tagged) : operands(tagged) {
      for (size_t i = 0; i < tagged.output_count; ++i) add(tagged.outputs[i]);
      for (size_t i = 0; i < tagged.input_count; ++i) add(tagged.inputs[i]);
      operands.outputs = pointers.data();
      operands.inputs = pointers.data() + tagged.output_count;
    }

    void add(const View* view) {
      pointers.push_back(view == nullptr ? nullptr : &views.emplace_back(*view));
      if (view == nullptr || view->numel == 0) return;
      views.back().data = toggle_tag(view->data, view->device);
      if (reinterpret_cast<uintptr_t>(views.back().data) >> tag_shift != 0) {
        fail("{}: an operand's memory is not on its device", operands.op);
      }
    }

    Operands operands;
    std::deque<View> views;
    std::vector<const View*> pointers;
  };

  Device device_;
  Gpu& gpu_;
};

}  // namespace
}  // namespace spool::detail::gpu

[[gnu::visibility("default")]] const spool::detail::GpuPlugin* spool_gpu_plugin() {
  using namespace spool::detail;
  static const GpuPlugin plugin = {
      .device_count = gpu::device_count,
      .open = [](int index) -> GpuBackend& { return *new gpu::TaggedGpu(index); }};
  return &plugin;
}
