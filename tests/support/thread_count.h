#pragma once

#include <spool/runtime/runtime.h>

namespace spool::test {

/// Sets the number of threads until the end of the scope.
class ThreadCount {
 public:
  explicit ThreadCount(int count) { set_num_threads(count); }
  ~ThreadCount() { set_num_threads(before_); }

 private:
  int before_ = get_num_threads();
};

}  // namespace spool::test
