#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <string>
#include <utility>

/// A bar that is drawn only on a terminal, and that clears its line when it is full or destroyed.
class Progress {
 public:
  Progress(std::string label, int64_t total) : label_(std::move(label)), total_(total) {}
  ~Progress() {
    if (on_terminal_) std::fputs(clear_line, stdout);
  }

  void show(int64_t done) {
    const int64_t filled = width * done / total_;
    if (!on_terminal_ || std::exchange(filled_, filled) == filled) return;
    fmt::print("\r{} [{:<{}}] {:3}%", label_, std::string(filled, '#'), width, 100 * done / total_);
    if (done == total_) std::fputs(clear_line, stdout);
    std::fflush(stdout);
  }

 private:
  static constexpr int64_t width = 40;
  static constexpr const char* clear_line = "\r\033[K";

  std::string label_;
  int64_t total_;
  int64_t filled_ = -1;
  bool on_terminal_ = isatty(STDOUT_FILENO) != 0;
};
