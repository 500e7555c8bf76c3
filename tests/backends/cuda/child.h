#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>

namespace spool::test {

/// What `action` returns in a forked child, which then exits as a program does. If the child hangs,
/// crashes or throws, this says so instead.
inline std::string result_in_child(const std::function<std::string()>& action) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) return "no pipe";
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const std::string result = [&]() noexcept { return action(); }();
    dprintf(ends[1], "%s", result.c_str());
#ifdef __SANITIZE_ADDRESS__
    _exit(0);  // the leak checker would miss what the parent's other threads hold
#else
    std::exit(0);
#endif
  }
  close(ends[1]);
  std::string result;
  for (char each = 0; read(ends[0], &each, 1) == 1;) result += each;
  close(ends[0]);
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0 ? result : "the child ended with status " + std::to_string(status);
}

}  // namespace spool::test
