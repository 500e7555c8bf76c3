#include <spool/runtime/profiler/recording.h>
#include <spool/runtime/watched_launch.h>
#include <spool/tensor/memory/pool.h>

#include <atomic>
#include <chrono>
#include <mutex>

namespace spool::detail {
namespace {

struct Recorders {
  std::mutex mutex;
  std::vector<Recording*> running;
  int threads_seen = 0;
};

Recorders& recorders() {
  static auto* const all = new Recorders;
  return *all;
}

std::atomic<bool> is_recording{false};
SPOOL_THREAD_LOCAL int thread_number = 0;

}  // namespace

SPOOL_THREAD_LOCAL ProfileLabel backward_label;

int64_t profile_clock() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void start_recording(Recording& recording) {
  const std::lock_guard lock(recorders().mutex);
  recorders().running.push_back(&recording);
  recording.begin = profile_clock();
  is_recording = true;
  ++launch_watchers;
}

void stop_recording(Recording& recording) {
  const std::lock_guard lock(recorders().mutex);
  if (std::erase(recorders().running, &recording) == 0) return;
  recording.end = profile_clock();
  is_recording = !recorders().running.empty();
  --launch_watchers;
}

Recording snapshot_of(const Recording& recording, bool with_runs) {
  const std::lock_guard lock(recorders().mutex);
  return {recording.begin, recording.end != 0 ? recording.end : profile_clock(), recording.totals,
          with_runs ? recording.runs : std::vector<KernelRun>(), recording.dropped_runs};
}

ProfileLabel take_label(const char* op) {
  if (!is_recording.load(std::memory_order_relaxed)) return {};
  if (backward_label.op == nullptr) return {op};
  return {backward_label.op, true, std::exchange(backward_label.begins_call, false)};
}

void record_run(KernelRun run) {
  const std::lock_guard lock(recorders().mutex);
  if (thread_number == 0) thread_number = ++recorders().threads_seen;
  run.thread = thread_number;
  for (Recording* recording : recorders().running) {
    if (run.issued < recording->begin) continue;
    Recording::Total& total = recording->totals[{run.label.op, run.label.backward}];
    total.calls += run.label.begins_call ? 1 : 0;
    total.nanoseconds += run.end - run.begin;
    total.bytes += run.bytes;
    if (recording->runs.size() < Recording::most_runs) {
      recording->runs.push_back(run);
    } else {
      ++recording->dropped_runs;
    }
  }
}

}  // namespace spool::detail
