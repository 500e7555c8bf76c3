#include "tests/support/crash_report.h"

#include <spool/tensor/memory/pool.h>
#include <sys/time.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#ifdef SPOOL_SANITIZED
#include <sanitizer/common_interface_defs.h>
#endif

namespace spool::test {

namespace {

std::atomic<const char*> current_text = nullptr;
/// RefCounted in ticks, so that the time for which a process is suspended does not count as a hang.
std::atomic<int> seconds_left = 0;

void print(const char* text) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text, std::strlen(text));
}

/// Returns false if there is nothing to report, or another thread is reporting it.
bool report(const char* what) {
  const char* text = current_text.exchange(nullptr);
  if (text == nullptr) return false;
  for (const char* part : {"\n", what, " in ", text, "\n"}) print(part);
  return true;
}

void on_signal(int signal) {
  if (signal == SIGALRM && --seconds_left > 0) return;
  const char* what = signal == SIGALRM   ? "A hang"
                     : signal == SIGABRT ? "An abort"
                     : signal == SIGSEGV ? "An invalid memory access"
                                         : "A crash";
  if (report(what)) _exit(EXIT_FAILURE);
}

void tick_every(int seconds) {
  const itimerval timer = {{seconds, 0}, {seconds, 0}};
  setitimer(ITIMER_REAL, &timer, nullptr);
}

}  // namespace

CrashReport::CrashReport(std::string text, int hang_seconds) : text_(std::move(text)) {
  current_text = text_.c_str();
  seconds_left = hang_seconds;
  struct sigaction action = {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART | SA_ONSTACK;
  for (size_t i = 0; i < std::size(signals); ++i) sigaction(signals[i], &action, &previous_[i]);
#ifdef SPOOL_SANITIZED
  __sanitizer_set_death_callback([] { report("A sanitizer's report"); });
#endif
  tick_every(1);
}

CrashReport::~CrashReport() {
  tick_every(0);
  for (size_t i = 0; i < std::size(signals); ++i) sigaction(signals[i], &previous_[i], nullptr);
  current_text = nullptr;
}

}  // namespace spool::test
