// Finds the backend of each device, and loads the CUDA one when it is first needed.

#include <dlfcn.h>
#include <pthread.h>
#include <spool/backends/cpu/backend.h>
#include <spool/runtime/async/engine.h>
#include <spool/runtime/devices.h>
#include <spool/runtime/fusion/fusion.h>
#include <spool/runtime/launch.h>
#include <spool/runtime/runtime.h>
#include <spool/tensor/fail.h>
#include <unistd.h>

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
std::atomic<GpuBackend*> open_gpus[max_gpus];

/// From before the backend is loaded, since even counting the GPUs starts CUDA, until it is known
/// that there are none.
std::atomic<bool> may_have_started_cuda{false};
std::atomic<bool> was_forked_with_cuda{false};

[[maybe_unused]] const int gpus_stay_with_parent = pthread_atfork(nullptr, nullptr, [] {
  was_forked_with_cuda = may_have_started_cuda.load();
  for (std::atomic<GpuBackend*>& gpu : open_gpus) {
    if (GpuBackend* backend = gpu.exchange(nullptr)) backend->abandon();
  }
});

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

/// Whether `dlopen` failed for want of the file itself, and not of something that it needs.
bool is_missing(const std::string& path, const std::string& error) {
  // The error names a file that was found on the library path by its whole path.
  if (path.find('/') == std::string::npos) return error.starts_with(path + ':');
  return access(path.c_str(), F_OK) != 0;
}

class Gpus {
 public:
  static Gpus& get() {
    // Unlike a static variable's guard, this does not stay locked in a forked child.
    static std::once_flag once;
    static Gpus* gpus = nullptr;
    std::call_once(once, [] {
      may_have_started_cuda = true;
      gpus = new Gpus;
      may_have_started_cuda = gpus->count() > 0;
    });
    return *gpus;
  }

  int count() const { return plugin_ != nullptr ? std::min(plugin_->device_count, max_gpus) : 0; }

  GpuBackend& open(Device device) {
    if (count() == 0) fail("{} is not available: {}, or use Device::cpu()", device, absence_);
    if (device.index() < 0 || device.index() >= count()) {
      fail("{} does not exist: this machine has {} GPU(s); use an index from 0 to {}", device,
           count(), count() - 1);
    }
    const std::lock_guard lock(mutex_);
    std::atomic<GpuBackend*>& backend = open_gpus[device.index()];
    if (backend == nullptr) backend = &plugin_->open(device.index());
    return *backend;
  }

 private:
  Gpus() {
    const std::vector<std::string> candidates = plugin_candidates();
    for (const std::string& path : candidates) {
      if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
        adopt(library, path);
        return;
      }
      const std::string error = dlerror();
      if (!absence_.empty() || is_missing(path, error)) continue;
      absence_ = fmt::format(
          "the CUDA backend {} did not load ({}); add the folder of a library that it lacks to "
          "LD_LIBRARY_PATH, build it again",
          path, error);
    }
    if (!absence_.empty()) return;
    absence_ = fmt::format(
        "the CUDA backend {} was not found; build spool where CMake finds nvcc, name the file in "
        "SPOOL_CUDA_LIBRARY",
        candidates.front());
  }

  void adopt(void* library, const std::string& path) {
    const auto entry =
        reinterpret_cast<decltype(&spool_gpu_plugin)>(dlsym(library, "spool_gpu_plugin"));
    if (entry == nullptr) {
      absence_ = fmt::format(
          "{} has no spool_gpu_plugin, so it is not the CUDA backend; name the right file in "
          "SPOOL_CUDA_LIBRARY",
          path);
    } else if (const GpuPlugin* plugin = entry(); plugin->source_hash != gpu_source_hash) {
      absence_ = fmt::format(
          "the CUDA backend {} was built from other sources than libspool (hashes {:x} and {:x}); "
          "build the two together",
          path, plugin->source_hash, gpu_source_hash);
    } else {
      plugin_ = plugin;
      absence_ = plugin->absence;
    }
  }

  const GpuPlugin* plugin_ = nullptr;
  std::string absence_;
  std::mutex mutex_;
};

template <class Action>
void for_each_open_backend(Action action) {
  action(cpu::backend());
  for (const std::atomic<GpuBackend*>& gpu : open_gpus) {
    if (Backend* backend = gpu.load()) action(*backend);
  }
}

}  // namespace

GpuBackend& gpu_backend_for(Device device) {
  if (device.index() >= 0 && device.index() < max_gpus) {
    if (GpuBackend* backend = open_gpus[device.index()].load()) return *backend;
  }
  if (was_forked_with_cuda) fail("{} is not available: {}", device, absence_after_fork);
  return Gpus::get().open(device);
}

Backend& backend_for(Device device) {
  return device.is_cpu() ? cpu::backend() : gpu_backend_for(device);
}

bool is_lost_to_fork(Device device) { return !device.is_cpu() && was_forked_with_cuda; }

}  // namespace detail

int device_count(DeviceType type) {
  if (type == DeviceType::cpu) return 1;
  return detail::was_forked_with_cuda ? 0 : detail::Gpus::get().count();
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
