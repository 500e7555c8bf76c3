#pragma once

// What spool needs from the system beyond POSIX. linux.cpp is the only implementation.

#include <pthread.h>

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace spool::detail::platform {

/// A bit for each core.
using CoreMask = std::bitset<1024>;

// These two are empty on a machine with more cores than a mask holds.
CoreMask affinity_of(pthread_t thread);
CoreMask affinity_of_main_thread();

/// Returns false if the system refuses, as it does an empty mask.
bool set_affinity(pthread_t thread, const CoreMask& mask);

/// The core that this thread is on, or -1 if the system does not say.
int current_core();

/// From now on this thread does not preempt another when it wakes.
void never_preempt_on_waking();

/// The tightest CPU quota on this process, in cores and rounded up.
std::optional<int> cpu_quota();

/// The same from a file that lists a process's control groups, and the folder of those groups, of
/// version 1 or 2.
std::optional<int> cpu_quota(const std::string& membership, const std::string& mount);

/// In bytes.
int64_t physical_memory();

/// The size of a huge page where a small one has 4 KB. Every size of small page divides it.
inline constexpr int64_t huge_page = int64_t{2} << 20;

// These two are hints, for the pages that a range touches.
void ask_for_huge_pages(void* data, int64_t bytes);
/// Maps them all at once, which is far cheaper than a fault for each.
void populate_pages(void* data, int64_t bytes);

/// The program, or a shared library that it has loaded.
struct LoadedFile {
  bool operator==(const LoadedFile&) const = default;

  uintptr_t base;
  /// Empty for the program.
  std::string path;
};

std::vector<LoadedFile> loaded_files();
std::optional<LoadedFile> loaded_file_at(uintptr_t address);

}  // namespace spool::detail::platform
