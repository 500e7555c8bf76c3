#pragma once

#include <cstdint>

namespace spool::detail::cpu {

/// The fewest elements of a cheap op that justify a thread.
inline constexpr int64_t parallel_grain = 8192;

using RangeBody = void (*)(const void* body, int64_t begin, int64_t end);
void parallel_for_erased(int64_t count, int64_t grain, RangeBody call, const void* body);

/// Calls `body(begin, end)` on ranges that tile [0, count), a few for each thread and none shorter
/// than `grain`. The ranges depend on the thread count, so results must not depend on them. The
/// first exception is thrown on the calling thread. A nested call runs on one thread, as does one
/// made while another thread's loop is running.
template <class Body>
void parallel_for(int64_t count, int64_t grain, const Body& body) {
  const RangeBody call = [](const void* erased, int64_t begin, int64_t end) {
    (*static_cast<const Body*>(erased))(begin, end);
  };
  if (count >= 2 * grain) {
    parallel_for_erased(count, grain, call, &body);
  } else if (count > 0) {
    call(&body, 0, count);
  }
}

/// How many threads a loop started here may use.
int available_threads();

/// The `grain` for items that each cost as much as `elements` elements.
constexpr int64_t grain_for(int64_t elements) {
  return elements >= parallel_grain ? 1 : parallel_grain / (elements > 0 ? elements : 1);
}

/// Until the end of the scope, `get_num_threads` gives `count` on this thread.
class ThreadLimit {
 public:
  [[nodiscard]] explicit ThreadLimit(int count);
  ~ThreadLimit();
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;

 private:
  int previous_;
};

}  // namespace spool::detail::cpu
