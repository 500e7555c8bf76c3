#include <spool/runtime/launch.h>
#include <spool/runtime/profiler/collector.h>
#include <spool/runtime/stages.h>
#include <spool/tensor/memory/pool.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>

namespace spool::detail {
namespace {

struct Collectors {
  std::mutex mutex;
  std::vector<Profile*> running;
  int threads_seen = 0;
};

Collectors& collectors() {
  static auto* const all = new Collectors;
  return *all;
}

std::atomic<bool> is_collecting{false};
SPOOL_THREAD_LOCAL int thread_number = 0;

/// An element that a view broadcasts counts once.
int64_t bytes_touched(const Command& command) {
  int64_t bytes = 0;
  for (const Command::Argument& argument : command.arguments()) {
    if (!argument.has_elements()) continue;
    const View& view = argument.view;
    int64_t count = 1;
    for (int64_t axis = 0; axis < view.ndim(); ++axis) {
      if (view.strides[axis] != 0) count *= view.shape[axis];
    }
    bytes += std::min(count, command.cost().elements) * element_size(view.dtype);
  }
  return bytes;
}

void add_run(KernelRun run) {
  const std::lock_guard lock(collectors().mutex);
  if (thread_number == 0) thread_number = ++collectors().threads_seen;
  run.thread = thread_number;
  for (Profile* profile : collectors().running) {
    if (run.label.issued < profile->begin) continue;
    Profile::Total& total = profile->totals[{run.label.op, run.label.backward}];
    total.calls += run.label.begins_call ? 1 : 0;
    total.nanoseconds += run.end - run.begin;
    total.bytes += run.bytes;
    if (profile->runs.size() < Profile::max_runs) {
      profile->runs.push_back(run);
    } else {
      ++profile->dropped_runs;
    }
  }
}

}  // namespace

SPOOL_THREAD_LOCAL ProfileLabel backward_label;

int64_t profile_clock() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void start_collecting(Profile& profile) {
  const std::lock_guard lock(collectors().mutex);
  collectors().running.push_back(&profile);
  profile.begin = profile_clock();
  is_collecting = true;
  ++active_stages;
}

void stop_collecting(Profile& profile) {
  const std::lock_guard lock(collectors().mutex);
  if (std::erase(collectors().running, &profile) == 0) return;
  profile.end = profile_clock();
  is_collecting = !collectors().running.empty();
  --active_stages;
}

Profile snapshot_of(const Profile& profile, bool with_runs) {
  const std::lock_guard lock(collectors().mutex);
  return {profile.begin, profile.end != 0 ? profile.end : profile_clock(), profile.totals,
          with_runs ? profile.runs : std::vector<KernelRun>(), profile.dropped_runs};
}

ProfileLabel take_label(const char* op) {
  if (!is_collecting.load(std::memory_order_relaxed)) return {};
  if (backward_label.op == nullptr) return {.op = op, .issued = profile_clock()};
  return {backward_label.op, true, std::exchange(backward_label.begins_call, false),
          profile_clock()};
}

void run_profiled(const Command& command) {
  if (command.label.op == nullptr) return command.run();
  // A GPU only queues a kernel, so its time shows only between two waits.
  Backend& backend = backend_for(command.device());
  backend.wait();
  const int64_t begin = profile_clock();
  command.run();
  backend.wait();
  const int64_t end = profile_clock();
  const auto is_present = [](const Command::Argument& each) { return each.storage != nullptr; };
  const View& output =
      std::find_if(command.arguments().begin(), command.arguments().end(), is_present)->view;
  add_run({command.label, command.op(), begin, end, bytes_touched(command), output.shape,
           output.dtype, output.device});
}

}  // namespace spool::detail
