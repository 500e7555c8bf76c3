#pragma once

// The profiler's stage (see Note [Stages]), and what it collects. profiler.h presents it.

#include <spool/backends/family.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

namespace spool::detail {

/// The row of the profile that a kernel counts towards.
struct ProfileLabel {
  /// Null for a kernel that is not profiled.
  const char* op = nullptr;
  bool backward = false;
  /// A rule is one call however many kernels it launches.
  bool begins_call = true;
  /// When the kernel was launched, by `profile_clock`.
  int64_t issued = 0;
};

[[gnu::tls_model("initial-exec")]] extern constinit thread_local ProfileLabel backward_label;

/// Until the end of the scope, this thread's kernels count as the backward work of `op`.
class BackwardLabel {
 public:
  [[nodiscard]] explicit BackwardLabel(const char* op)
      : previous_(std::exchange(backward_label, {op, true})) {}
  ~BackwardLabel() { backward_label = previous_; }
  BackwardLabel(const BackwardLabel&) = delete;
  BackwardLabel& operator=(const BackwardLabel&) = delete;

 private:
  ProfileLabel previous_;
};

/// One run of one kernel. Times are those of `profile_clock`.
struct KernelRun {
  ProfileLabel label;
  /// The op that launched it, which in a rule is not the label's.
  const char* launcher = nullptr;
  int64_t begin = 0;
  int64_t end = 0;
  int64_t bytes = 0;
  /// The first output's.
  Shape shape = {};
  DType dtype = float32;
  Device device = {};
  /// Threads are numbered from 1 as they first run a profiled kernel.
  int thread = 0;
};

struct Profile {
  /// Runs past this many count in the totals alone.
  static constexpr size_t max_runs = 250'000;

  struct Total {
    int64_t calls = 0;
    int64_t nanoseconds = 0;
    int64_t bytes = 0;
  };

  int64_t begin = 0;
  /// 0 until it stops.
  int64_t end = 0;
  /// By op, and whether backward.
  std::map<std::pair<std::string_view, bool>, Total> totals;
  std::vector<KernelRun> runs;
  int64_t dropped_runs = 0;
};

/// Steady, in nanoseconds.
int64_t profile_clock();

/// From now on the kernels that any thread issues are added to `profile`.
void start_collecting(Profile& profile);
/// Does nothing if it has stopped already.
void stop_collecting(Profile& profile);
/// What a profile holds so far, while other threads may still add to it.
Profile snapshot_of(const Profile& profile, bool with_runs);

bool is_profiling();
/// The label for a kernel that `op` launches now on this thread.
ProfileLabel take_label(const char* op);
/// The name of a fused pass, such as "mul+add". It is never freed.
const char* joined_name(const std::vector<std::string_view>& ops);
/// Runs a kernel. If it has a label, adds its time to each profile that was then under way.
void run_profiled(const ProfileLabel& label, const char* launcher, Device device,
                  const Family& family, const void* kernel, const Operands& operands);

}  // namespace spool::detail
