#pragma once

#include <csignal>
#include <string>

namespace spool::test {

/// While it lives, a crash on any thread, a sanitizer's report or a hang prints `text` and ends the
/// process. There may be one at a time.
class CrashReport {
 public:
  explicit CrashReport(std::string text, int hang_seconds = 120);
  ~CrashReport();
  CrashReport(const CrashReport&) = delete;
  CrashReport& operator=(const CrashReport&) = delete;

 private:
  static constexpr int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGALRM};

  std::string text_;
  struct sigaction previous_[std::size(signals)];
};

}  // namespace spool::test
