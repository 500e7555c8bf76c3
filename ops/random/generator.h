#pragma once

#include <spool/ops/random/random.h>

#include <cstdint>
#include <optional>
#include <vector>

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

/// Until the end of the scope, each draw on this thread, from any generator, appends its position
/// to `positions`. With `replays` it takes the next one from there instead, and no generator
/// advances. With no list, the draws are hidden from the scopes around this one.
class DrawScope {
 public:
  [[nodiscard]] explicit DrawScope(std::vector<uint64_t>* positions, bool replays = false);
  ~DrawScope();
  DrawScope(const DrawScope&) = delete;
  DrawScope& operator=(const DrawScope&) = delete;

  /// The first of `count` blocks of `stream`, for a draw in `scope`, which may be null.
  static uint64_t take(DrawScope* scope, std::atomic<uint64_t>& stream, uint64_t count);

 private:
  std::vector<uint64_t>* positions_;
  bool replays_;
  size_t replayed_ = 0;
  DrawScope* outer_;
};

}  // namespace spool::detail
