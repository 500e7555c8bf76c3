#include <spool/runtime/async/engine.h>
#include <spool/runtime/fusion/fusion.h>
#include <spool/runtime/profiler/collector.h>
#include <spool/runtime/profiler/profiler.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace spool {
namespace {

using detail::KernelRun;
using detail::Profile;
using Json = nlohmann::json;

constexpr double nanosecond = 1e-9;

void finish_work(const Profile& profile) {
  if (profile.end != 0) return;
  detail::fusion::force_all();
  detail::engine::drain();
}

Profile drained_snapshot(const Profile& profile, bool with_runs) {
  finish_work(profile);
  return snapshot_of(profile, with_runs);
}

std::vector<ProfileRow> rows_of(const Profile& profile) {
  std::vector<ProfileRow> rows;
  for (const auto& [key, total] : profile.totals) {
    rows.push_back({std::string(key.first), key.second, total.calls,
                    static_cast<double>(total.nanoseconds) * nanosecond, total.bytes});
  }
  std::stable_sort(rows.begin(), rows.end(),
                   [](const ProfileRow& a, const ProfileRow& b) { return a.seconds > b.seconds; });
  return rows;
}

double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

Json event_for(const KernelRun& run, int64_t origin) {
  const auto microseconds = [](int64_t span) { return static_cast<double>(span) / 1000; };
  return {{"name", std::string(run.label.op) + (run.label.backward ? " backward" : "")},
          {"cat", run.label.backward ? "backward" : "forward"},
          {"ph", "X"},
          {"pid", 1},
          {"tid", run.thread},
          {"ts", microseconds(run.begin - origin)},
          {"dur", microseconds(run.end - run.begin)},
          {"args",
           {{"kernel", run.launcher},
            {"output", detail::format_message("{} {} on {}", run.dtype, run.shape, run.device)},
            {"bytes", run.bytes}}}};
}

}  // namespace

Profiler::Profiler() : profile_(std::make_unique<Profile>()) {
  // Earlier ops would otherwise join the passes of later ones.
  detail::fusion::force_all();
  start_collecting(*profile_);
}

Profiler::~Profiler() { stop_collecting(*profile_); }

void Profiler::stop() {
  finish_work(*profile_);
  stop_collecting(*profile_);
}

std::vector<ProfileRow> Profiler::rows() const {
  return rows_of(drained_snapshot(*profile_, false));
}

std::string Profiler::table() const {
  const Profile profile = drained_snapshot(*profile_, false);
  const std::vector<ProfileRow> all = rows_of(profile);
  size_t width = 2;
  double total = 0;
  for (const ProfileRow& row : all) {
    width = std::max(width, row.op.size());
    total += row.seconds;
  }
  std::string text = fmt::format("{:<{}}  {:<8} {:>8} {:>10} {:>6} {:>10} {:>10} {:>7}\n", "op",
                                 width, "pass", "calls", "ms", "share", "us/call", "MB", "GB/s");
  for (const ProfileRow& row : all) {
    const auto bytes = static_cast<double>(row.bytes);
    text += fmt::format("{:<{}}  {:<8} {:>8} {:>10.3f} {:>5.1f}% {:>10.2f} {:>10.2f} {:>7.1f}\n",
                        row.op, width, row.backward ? "backward" : "forward", row.calls,
                        row.seconds * 1e3, 100 * ratio(row.seconds, total),
                        ratio(row.seconds * 1e6, static_cast<double>(row.calls)), bytes / 1e6,
                        ratio(bytes / 1e9, row.seconds));
  }
  const double elapsed = static_cast<double>(profile.end - profile.begin) * nanosecond;
  return text + fmt::format("{:.3f} ms in kernels, {:.3f} ms in all\n", total * 1e3, elapsed * 1e3);
}

std::string Profiler::trace() const {
  const Profile profile = drained_snapshot(*profile_, true);
  // One event at a time, since a tree of them all would take ten times the memory of their text.
  std::string text =
      fmt::format(R"({{"otherData":{{"dropped_events":{}}},"traceEvents":[)", profile.dropped_runs);
  const char* separator = "\n";
  for (const KernelRun& run : profile.runs) {
    text += std::exchange(separator, ",\n");
    text += event_for(run, profile.begin).dump(-1, ' ', false, Json::error_handler_t::replace);
  }
  text += "\n]}\n";
  return text;
}

}  // namespace spool
