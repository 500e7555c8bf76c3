#include <spool/runtime/async/engine.h>
#include <spool/runtime/nan_guard.h>
#include <spool/runtime/profiler/collector.h>
#include <spool/runtime/stages.h>

namespace spool::detail {

std::atomic<int> active_stages{0};

void submit(Command command) {
  const NanCheck nan_check(command);
  command.label = take_label(command.op());
  engine::issue(command, run_profiled);
  nan_check.check_outputs();
}

}  // namespace spool::detail
