#pragma once

// Which cores the process may use, as its affinity mask and its container say.

#include <optional>
#include <string>

namespace spool::detail::cpu {

/// How many threads can run at once: the cores in the affinity mask, or the CPU quota if less.
int usable_cores();

/// The tightest CPU quota on a process, in cores and rounded up. `membership` is its
/// /proc/PID/cgroup file, and `mount` is the folder of the control groups, of version 1 or 2.
std::optional<int> cpu_quota(const std::string& membership = "/proc/self/cgroup",
                             const std::string& mount = "/sys/fs/cgroup");

/// Gives a new thread the process's affinity mask in place of its creator's, which may be one core.
void adopt_process_affinity();

}  // namespace spool::detail::cpu
