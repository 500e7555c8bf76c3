// Finds the backend of each device, and loads the CUDA one when it is first needed.

#include <dlfcn.h>
#include <spool/backends/cpu/backend.h>
#include <spool/backends/gpu_plugin.h>
#include <spool/runtime/async/engine.h>
#include <spool/runtime/fusion/fusion.h>
#include <spool/runtime/launch.h>
#include <spool/runtime/runtime.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <string>
#include <vector>

namespace spool {
namespace detail {
namespace {

constexpr int max_gpus = 64;
std::atomic<Backend*> open_gpus[max_gpus];

std::vector<std::string> plugin_candidates() {
  if (const char* named = std::getenv("SPOOL_CUDA_LIBRARY")) return {named};
  const std::string name = "libspool_cuda.so";
  Dl_info self{};
  dladdr(open_gpus, &self);
  const std::string path = self.dli_fname != nullptr ? self.dli_fname : "";
  const size_t slash = path.rfind('/');
  // The bare name goes through the program's run path, which serves a static libspool.
  if (slash == std::string::npos) return {name};
  return {path.substr(0, slash + 1) + name, name};
}

class Gpus {
 public:
  static Gpus& get() {
    static auto* const gpus = new Gpus;
    return *gpus;
  }

  int count() const { return plugin_ != nullptr ? std::min(plugin_->device_count, max_gpus) : 0; }

  Backend& open(Device device) {
    if (count() == 0) fail("{} is not available: {}; use Device::cpu()", device, absence_);
    if (device.index() < 0 || device.index() >= count()) {
      fail("{} does not exist: this machine has {} GPU(s); use an index from 0 to {}", device,
           count(), count() - 1);
    }
    const std::lock_guard lock(mutex_);
    std::atomic<Backend*>& backend = open_gpus[device.index()];
    if (backend == nullptr) backend = &plugin_->open(device.index());
    return *backend;
  }

 private:
  Gpus() {
    for (const std::string& path : plugin_candidates()) {
      if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
        adopt(library, path);
        return;
      }
      if (!absence_.empty()) continue;
      absence_ = fmt::format(
          "the CUDA backend, which is built when nvcc is found, did not load ({})", dlerror());
    }
  }

  void adopt(void* library, const std::string& path) {
    const auto entry =
        reinterpret_cast<decltype(&spool_gpu_plugin)>(dlsym(library, "spool_gpu_plugin"));
    const GpuPlugin* plugin = entry != nullptr ? entry() : nullptr;
    if (plugin == nullptr || plugin->source_hash != gpu_source_hash) {
      absence_ = fmt::format(
          "{} is not the CUDA backend of this build of spool, so build the two from the same "
          "sources",
          path);
      return;
    }
    plugin_ = plugin;
    absence_ = plugin->absence;
  }

  const GpuPlugin* plugin_ = nullptr;
  std::string absence_;
  std::mutex mutex_;
};

template <class Action>
void for_each_open_backend(Action action) {
  action(cpu::backend());
  for (const std::atomic<Backend*>& gpu : open_gpus) {
    if (Backend* backend = gpu.load()) action(*backend);
  }
}

}  // namespace

Backend& backend_for(Device device) {
  if (device.is_cpu()) return cpu::backend();
  if (device.index() >= 0 && device.index() < max_gpus) {
    if (Backend* backend = open_gpus[device.index()].load()) return *backend;
  }
  return Gpus::get().open(device);
}

}  // namespace detail

int device_count(DeviceType type) {
  return type == DeviceType::cpu ? 1 : detail::Gpus::get().count();
}

void wait_all() {
  detail::fusion::force_all();
  detail::engine::drain();
  detail::for_each_open_backend([](detail::Backend& backend) { backend.wait(); });
  detail::engine::throw_unreported();
}

MemoryStats memory_stats(Device device) {
  detail::fusion::release_extra_memory();
  return detail::backend_for(device).allocator().stats();
}

void detail::empty_allocator_caches() {
  fusion::release_extra_memory();
  detail::for_each_open_backend(
      [](detail::Backend& backend) { backend.allocator().empty_cache(); });
}

}  // namespace spool
