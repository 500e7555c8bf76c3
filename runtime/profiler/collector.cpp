#include <spool/runtime/launch.h>
#include <spool/runtime/profiler/collector.h>
#include <spool/runtime/stages.h>
#include <spool/tensor/memory/pool.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <set>
#include <span>
#include <string>

namespace spool::detail {
namespace {

struct Collectors {
  std::mutex mutex;
  std::vector<Profile*> running;
  int threads_seen = 0;
  std::set<std::string> joined_names;
};

Collectors& collectors() {
  static auto* const all = new Collectors;
  return *all;
}

std::atomic<bool> is_collecting{false};
SPOOL_THREAD_LOCAL int thread_number = 0;

/// An element that a view broadcasts counts once.
int64_t bytes_touched(std::span<const View* const> views, const Cost& cost) {
  int64_t bytes = 0;
  for (const View* view : views) {
    if (view == nullptr || view->numel == 0) continue;
    int64_t count = 1;
    for (int64_t axis = 0; axis < view->ndim(); ++axis) {
      if (view->strides[axis] != 0) count *= view->shape[axis];
    }
    bytes += std::min(count, cost.elements) * element_size(view->dtype);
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

bool is_profiling() { return is_collecting.load(std::memory_order_relaxed); }

ProfileLabel take_label(const char* op) {
  if (!is_profiling()) return {};
  if (backward_label.op == nullptr) return {.op = op, .issued = profile_clock()};
  return {backward_label.op, true, std::exchange(backward_label.begins_call, false),
          profile_clock()};
}

const char* joined_name(const std::vector<std::string_view>& ops) {
  std::string name;
  for (const std::string_view op : ops) name.append(name.empty() ? "" : "+").append(op);
  const std::lock_guard lock(collectors().mutex);
  return collectors().joined_names.insert(std::move(name)).first->c_str();
}

void run_profiled(const ProfileLabel& label, const char* launcher, Device device,
                  const Family& family, const void* kernel, const Operands& operands) {
  Backend& backend = backend_for(device);
  if (label.op == nullptr) return backend.run(family, kernel, operands);
  // A GPU only queues a kernel, so its time shows only between two waits.
  backend.wait();
  const int64_t begin = profile_clock();
  backend.run(family, kernel, operands);
  backend.wait();
  const int64_t end = profile_clock();
  const std::span outputs(operands.outputs, operands.output_count);
  const View& output =
      **std::ranges::find_if(outputs, [](const View* view) { return view != nullptr; });
  const Cost cost = family.cost(kernel, operands);
  const int64_t bytes =
      bytes_touched(outputs, cost) + bytes_touched({operands.inputs, operands.input_count}, cost);
  add_run({label, launcher, begin, end, bytes, output.shape, output.dtype, output.device});
}

}  // namespace spool::detail
