#pragma once

#include <spool/backends/cpu/fft/loops.h>
#include <spool/backends/cpu/fft/tables.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/cpu/workspace.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace spool::detail::cpu::fourier {

/// The forward transform of a block: see Note [Fourier transforms on the CPU].
template <class T>
class BlockPlan {
 public:
  explicit BlockPlan(int64_t length);

  int64_t length() const { return length_; }
  int64_t bytes() const;

  /// From natural order to `order()`.
  void transform(T* block) const;
  /// It has places for twice `length()` bins, as a real line's whole spectrum needs.
  Order order() const { return order_.empty() ? nullptr : order_.data(); }

  /// Calls `body(index, block)` for each index below `count`, across the threads, with memory for a
  /// block. The body must not start another such loop.
  template <class Body>
  void for_each_block(int64_t count, const Body& body) const {
    constexpr int64_t max_workspace = 1 << 20;
    const int64_t values = 4 * loops<T>().lanes * (chirp_ ? chirp_->padded_length() : length_);
    const int64_t size = values * int64_t{sizeof(T)};
    parallel_for(count, grain_for(values), [&](int64_t begin, int64_t end) {
      std::optional<Scratch<T>> scratch;
      T* block = size <= max_workspace ? static_cast<T*>(thread_workspace(size))
                                       : scratch.emplace(values).data();
      for (int64_t index = begin; index < end; ++index) body(index, block);
    });
  }

 private:
  void run_passes(T* block, size_t first) const;
  void convolve(T* block) const;

  int64_t length_;
  // For a smooth length. The passes point into `factors_`.
  std::vector<Pass<T>> passes_;
  Table<T> factors_;
  std::vector<int32_t> order_;
  // For any other.
  std::optional<Chirp<T>> chirp_;
  std::unique_ptr<BlockPlan> padded_;
};

}  // namespace spool::detail::cpu::fourier
