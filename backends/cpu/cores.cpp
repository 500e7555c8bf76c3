#include <omp.h>
#include <sched.h>
#include <spool/backends/cpu/cores.h>
#include <spool/backends/cpu/rounding.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <thread>
#include <vector>

namespace spool::detail::cpu {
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

#ifdef __linux__
cpu_set_t mask_of_place(int place) {
  std::vector<int> cores(omp_get_place_num_procs(place));
  omp_get_place_proc_ids(place, cores.data());
  cpu_set_t mask = {};
  for (const int core : cores) CPU_SET(core, &mask);
  return mask;
}

/// The main thread's mask. Under OMP_PROC_BIND, OpenMP has narrowed that to the first of its
/// places, which together are what the process was given.
std::optional<cpu_set_t> process_mask() {
  cpu_set_t mask = {};
  if (sched_getaffinity(getpid(), sizeof mask, &mask) != 0) return std::nullopt;
  if (omp_get_proc_bind() == omp_proc_bind_false || omp_get_num_places() == 0) return mask;
  const cpu_set_t first = mask_of_place(0);
  if (!CPU_EQUAL(&mask, &first)) return mask;
  for (int place = 1; place < omp_get_num_places(); ++place) {
    const cpu_set_t more = mask_of_place(place);
    CPU_OR(&mask, &mask, &more);
  }
  return mask;
}
#endif

}  // namespace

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

int usable_cores() {
  auto cores = static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
#ifdef __linux__
  if (const std::optional<cpu_set_t> mask = process_mask()) cores = CPU_COUNT(&*mask);
#endif
  return std::min(cores, cpu_quota().value_or(cores));
}

void adopt_process_affinity() {
#ifdef __linux__
  if (const std::optional<cpu_set_t> mask = process_mask()) {
    sched_setaffinity(0, sizeof *mask, &*mask);
  }
#endif
}

}  // namespace spool::detail::cpu
