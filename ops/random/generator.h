#pragma once

#include <spool/ops/random/random.h>

#include <cstdint>
#include <optional>

namespace spool::detail {

/// Until the end of the scope, `default_generator()` on this thread is the stream of `seed`.
class GeneratorScope {
 public:
  [[nodiscard]] explicit GeneratorScope(uint64_t seed);
  ~GeneratorScope();
  GeneratorScope(const GeneratorScope&) = delete;
  GeneratorScope& operator=(const GeneratorScope&) = delete;

 private:
  std::optional<Generator> outer_;
};

}  // namespace spool::detail
