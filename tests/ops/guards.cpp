// The differential test relies on these: guarded memory, and the report of a crash.

#include <doctest/doctest.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/workspace.h>
#include <spool/spool.h>
#include <spool/tensor/memory/guarded_memory.h>
#include <sys/wait.h>
#include <unistd.h>

#include <functional>
#include <string>
#include <thread>

#include "tests/support/crash_report.h"

using namespace spool;
using doctest::Contains;

namespace {

/// What a child process prints when it runs `action` under a CrashReport, and then its exit status.
doctest::String output_and_status(const std::function<void()>& action, int hang_seconds = 120) {
  int ends[2];
  REQUIRE(pipe(ends) == 0);
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    dup2(ends[1], STDERR_FILENO);
    const test::CrashReport report("the call", hang_seconds);
    action();
    _exit(0);
  }
  close(ends[1]);
  std::string text;
  for (char each = 0; read(ends[0], &each, 1) == 1;) text += each;
  close(ends[0]);
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return (text + "status " + std::to_string(WIFEXITED(status) ? WEXITSTATUS(status) : -1)).c_str();
}

void write_at(void* block, int64_t offset) { static_cast<volatile char*>(block)[offset] = 0; }

/// Each writes at an offset in a block of some size, and then frees the block.
const std::pair<std::string, void (*)(int64_t, int64_t)> writers[] = {
    {"a tensor",
     [](int64_t bytes, int64_t offset) { write_at(empty({bytes}, {uint8}).data_ptr(), offset); }},
    {"Scratch", [](int64_t bytes,
                   int64_t offset) { write_at(detail::cpu::Scratch<char>(bytes).data(), offset); }},
    {"thread_workspace", [](int64_t bytes, int64_t offset) {
       detail::cpu::thread_workspace(2 * bytes);
       write_at(detail::cpu::thread_workspace(bytes), offset);
       detail::cpu::thread_workspace(bytes);
     }}};

}  // namespace

TEST_SUITE_BEGIN("guards" * doctest::skip(!detail::guards_memory()));

TEST_CASE("a write just outside guarded memory ends the process") {
  for (const auto& writer : writers) {
    for (const int64_t bytes : {12, 64, 4096, 5001, 1 << 21}) {
      INFO(writer.first, " of ", bytes, " bytes");
      const auto result_at = [&](int64_t offset) {
        return output_and_status([&] { writer.second(bytes, offset); });
      };
      CHECK(result_at(0) == "status 0");
      CHECK(result_at(bytes - 1) == "status 0");
      const std::string at_end = "was written at offset " + std::to_string(bytes);
      CHECK(result_at(bytes) ==
            Contains(bytes % 64 == 0 ? "An invalid memory access" : at_end.c_str()));
      for (const int64_t offset : {int64_t{-1}, bytes + 100})
        CHECK(result_at(offset) == Contains("in the call\nstatus 1"));
    }
  }
}

TEST_CASE("guarded memory that nothing has written is NaN") {
  for (const DType dtype : {float16, bfloat16, float32, float64}) {
    for (const int64_t count : {3, 70000}) {
      zeros({count}, {dtype}).wait_to_read();
      CHECK(empty({count}, {dtype}).isnan().all().item<bool>());
    }
  }
}

TEST_CASE("a hang, and a crash on another thread, name the call") {
  const auto hang = [] {
    while (true) pause();
  };
  CHECK(output_and_status(hang, 1) == "\nA hang in the call\nstatus 1");
  CHECK(output_and_status([] { std::thread(std::abort).join(); }) ==
        "\nAn abort in the call\nstatus 1");
}

TEST_SUITE_END();
