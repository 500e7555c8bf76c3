#include <spool/runtime/async/engine.h>
#include <spool/runtime/launch.h>
#include <spool/runtime/nan_guard.h>
#include <spool/runtime/profiler/collector.h>
#include <spool/runtime/stages.h>

namespace spool::detail {

constinit std::atomic<int> active_stages{0};

namespace {

[[maybe_unused]] const int activated_for_debugging = active_stages += debug_is_requested() ? 1 : 0;

/// Lets a backward pass say where a saved value was overwritten.
void note_writes(const Command& command) {
  if (!records_lines()) return;
  for (const Command::Argument& argument : command.arguments()) {
    if (argument.is_output()) note_write(*argument.storage, command.origin());
  }
}

void execute(const Command& command) {
  command.run();
  // A GPU reports bad values at a wait, and only this one still knows the op's line.
  if (command.origin().stack) backend_for(command.device()).wait();
}

}  // namespace

void submit(Command command) {
  note_writes(command);
  const NanCheck nan_check(command);
  command.label = take_label(command.op());
  engine::issue(command, execute);
  nan_check.check_outputs();
}

}  // namespace spool::detail
