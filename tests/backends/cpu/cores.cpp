// The affinity mask and the CPU quota.

#include <doctest/doctest.h>
#include <omp.h>
#include <sched.h>
#include <spool/backends/cpu/threads/cores.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/tensor/platform.h>

#include <filesystem>
#include <fstream>
#include <latch>
#include <map>
#include <string>
#include <thread>

#include "tests/backends/cpu/support.h"
#include "tests/support/device.h"

using namespace spool;
using namespace spool::test;
namespace fs = std::filesystem;

namespace {

cpu_set_t mask_of(pid_t thread) {
  cpu_set_t mask = {};
  sched_getaffinity(thread, sizeof mask, &mask);
  return mask;
}

void pin(pid_t thread, int core) {
  cpu_set_t mask = {};
  CPU_SET(core, &mask);
  sched_setaffinity(thread, sizeof mask, &mask);
}

std::vector<int> cores_of(pid_t thread) {
  const cpu_set_t mask = mask_of(thread);
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &mask)) cores.push_back(core);
  }
  return cores;
}

std::vector<pid_t> all_threads() {
  std::vector<pid_t> threads;
  for (const auto& entry : fs::directory_iterator("/proc/self/task")) {
    threads.push_back(std::stoi(entry.path().filename()));
  }
  return threads;
}

/// The worker's affinity in a loop on two threads. The latch forces the worker to take part.
std::vector<int> cores_of_worker() {
  std::latch both(2);
  std::vector<int> cores;
  detail::cpu::parallel_for(2, 1, [&](int64_t begin, int64_t) {
    both.arrive_and_wait();
    if (begin == 1) cores = cores_of(0);
  });
  return cores;
}

/// Polls, since the kernel signals no event when a thread blocks. There is no deadline.
void wait_until_others_sleep() {
  for (const pid_t thread : all_threads()) {
    const std::string path = "/proc/self/task/" + std::to_string(thread) + "/stat";
    for (std::string id, name, state; thread != gettid() && state != "S";) {
      std::ifstream(path) >> id >> name >> state;
    }
  }
}

/// The quota that a fake /proc/self/cgroup and /sys/fs/cgroup give, or 0.
int quota_from(const std::string& membership, const std::map<std::string, std::string>& files) {
  const fs::path root = fs::temp_directory_path() / ("spool-cgroup-" + std::to_string(getpid()));
  fs::create_directories(root);
  std::ofstream(root / "membership") << membership;
  for (const auto& [name, text] : files) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  }
  const int quota = detail::platform::cpu_quota(root / "membership", root).value_or(0);
  fs::remove_all(root);
  return quota;
}

const bool is_bound = omp_get_proc_bind() != omp_proc_bind_false;

}  // namespace

TEST_CASE("threads that are pinned from outside stay pinned" * doctest::skip(is_emulated)) {
  for (const int core : cores_of(0)) {
    CHECK(holds_in_child([&] {
      set_num_threads(2);
      cores_of_worker();
      wait_until_others_sleep();
      for (const pid_t thread : all_threads()) pin(thread, core);
      const bool worker_stays = cores_of_worker() == std::vector{core};
      conv2d(ones({4, 32, 16, 16}), ones({32, 32, 3, 3}));
      const std::vector<pid_t> threads = all_threads();
      return worker_stays && std::all_of(threads.begin(), threads.end(), [&](pid_t thread) {
               return cores_of(thread) == std::vector{core};
             });
    }));
  }
}

TEST_CASE("a worker that alone is pinned stays pinned, and one that is not keeps every core" *
          doctest::skip(is_emulated)) {
  for (const int core : cores_of(0)) {
    CHECK(holds_in_child([&] {
      set_num_threads(2);
      const std::vector<int> at_first = cores_of_worker();
      wait_until_others_sleep();
      if (cores_of_worker() != at_first) return false;
      wait_until_others_sleep();
      for (const pid_t thread : all_threads()) {
        if (thread != gettid()) pin(thread, core);
      }
      return cores_of_worker() == std::vector{core};
    }));
  }
}

TEST_CASE("a pinned thread of the program stays pinned when it calls oneDNN") {
  const auto convolve = [] { conv2d(ones({4, 32, 16, 16}), ones({32, 32, 3, 3})); };
  convolve();
  const int core = cores_of(0).back();
  std::thread([&] {
    pin(0, core);
    convolve();
    CHECK(cores_of(0) == std::vector{core});
  }).join();
}

TEST_CASE("workers get the process's cores, even from a pinned thread" *
          doctest::skip(is_emulated)) {
  CHECK(holds_in_child([] {
    set_num_threads(2);
    std::vector<int> cores;
    std::thread([&] {
      pin(0, cores_of(0).back());
      cores = cores_of_worker();
    }).join();
    return is_bound ? std::ssize(cores) >= omp_get_num_places() : cores == cores_of(0);
  }));
}

TEST_CASE("the count of cores follows the affinity mask" * doctest::skip(is_bound)) {
  CHECK(holds_in_child([] {
    pin(0, cores_of(0).back());
    return detail::cpu::usable_cores() == 1;
  }));
}

TEST_CASE("the CPU quota is the tightest among a control group and its ancestors") {
  CHECK(quota_from("0::/\n", {{"cpu.max", "200000 100000"}}) == 2);
  CHECK(quota_from("0::/\n", {{"cpu.max", "250000 100000"}}) == 3);
  CHECK(quota_from("0::/\n", {{"cpu.max", "10000 100000"}}) == 1);
  CHECK(quota_from("0::/\n", {{"cpu.max", "max 100000"}}) == 0);
  CHECK(quota_from("", {}) == 0);
  CHECK(quota_from("0::/pod/job:1/task\n", {{"pod/cpu.max", "300000 100000"},
                                            {"pod/job:1/cpu.max", "800000 100000"},
                                            {"pod/job:1/task/cpu.max", "max 100000"}}) == 3);

  const std::string version_1 = "3:cpuset:/other\n2:cpu,cpuacct:/docker/1\n0::/\n";
  CHECK(quota_from(version_1, {{"cpu/cpu.cfs_quota_us", "400000"},
                               {"cpu/cpu.cfs_period_us", "100000"},
                               {"cpu/other/cpu.cfs_quota_us", "100000"},
                               {"cpu/other/cpu.cfs_period_us", "100000"}}) == 4);
  CHECK(quota_from(version_1, {{"cpu/docker/1/cpu.cfs_quota_us", "-1"},
                               {"cpu/docker/1/cpu.cfs_period_us", "100000"}}) == 0);
}
