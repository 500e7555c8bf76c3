// Every call that only Linux or glibc has. scripts/lint.sh keeps them out of the other files.

#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <spool/tensor/platform.h>
#include <spool/tensor/rounding.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <limits>

namespace spool::detail::platform {
namespace {

/// The quota of one control group. Having none is written as "max" in version 2, and -1 in 1.
std::optional<int> quota_of(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return std::min<int64_t>(ceil_div(quota, period), std::numeric_limits<int>::max());
}

void advise(void* data, int64_t bytes, int advice) {
  // On Arm a page has 4, 16 or 64 KB.
  const uintptr_t into_page = reinterpret_cast<uintptr_t>(data) % sysconf(_SC_PAGESIZE);
  madvise(static_cast<char*>(data) - into_page, bytes + into_page, advice);
}

}  // namespace

// A CoreMask and a cpu_set_t are both an array of words, with core 0 in the lowest bit.

CoreMask affinity_of(pthread_t thread) {
  cpu_set_t set = {};
  pthread_getaffinity_np(thread, sizeof set, &set);
  return std::bit_cast<CoreMask>(set);
}

CoreMask affinity_of_main_thread() {
  cpu_set_t set = {};
  sched_getaffinity(getpid(), sizeof set, &set);
  return std::bit_cast<CoreMask>(set);
}

bool set_affinity(pthread_t thread, const CoreMask& mask) {
  const auto set = std::bit_cast<cpu_set_t>(mask);
  return pthread_setaffinity_np(thread, sizeof set, &set) == 0;
}

int current_core() { return sched_getcpu(); }

void never_preempt_on_waking() {
  const sched_param no_priority = {};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &no_priority);
}

std::optional<int> cpu_quota() { return cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup"); }

std::optional<int> cpu_quota(const std::string& membership, const std::string& mount) {
  std::optional<int> tightest;
  std::ifstream file(membership);
  // Each line is "number:controllers:group", and version 2 names no controllers.
  for (std::string number, controllers, group; std::getline(file, number, ':') &&
                                               std::getline(file, controllers, ':') &&
                                               std::getline(file, group);) {
    const bool has_cpu = ("," + controllers + ",").find(",cpu,") != std::string::npos;
    if (!controllers.empty() && !has_cpu) continue;
    // Every ancestor's quota applies too, and a container may see its own group as the root.
    for (size_t end = group.size(); end != std::string::npos;
         end = end == 0 ? std::string::npos : group.rfind('/', end - 1)) {
      const auto quota = quota_of(mount + (has_cpu ? "/cpu" : "") + group.substr(0, end));
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
    }
  }
  return tightest;
}

int64_t physical_memory() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

void ask_for_huge_pages(void* data, int64_t bytes) { advise(data, bytes, MADV_HUGEPAGE); }

void populate_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_POPULATE_WRITE  // glibc 2.35
  advise(data, bytes, MADV_POPULATE_WRITE);
#endif
}

std::vector<LoadedFile> loaded_files() {
  std::vector<LoadedFile> files;
  const auto add = [](dl_phdr_info* file, size_t /*size*/, void* out) {
    static_cast<std::vector<LoadedFile>*>(out)->push_back({file->dlpi_addr, file->dlpi_name});
    return 0;
  };
  dl_iterate_phdr(add, &files);
  return files;
}

std::optional<LoadedFile> loaded_file_at(uintptr_t address) {
  Dl_info info;
  link_map* file = nullptr;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the unwinder gives addresses as integers.
  if (dladdr1(reinterpret_cast<void*>(address), &info, reinterpret_cast<void**>(&file),
              RTLD_DL_LINKMAP) == 0) {
    return std::nullopt;
  }
  return LoadedFile{file->l_addr, file->l_name};
}

}  // namespace spool::detail::platform
