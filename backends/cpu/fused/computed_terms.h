#pragma once

#include <spool/backends/cpu/fused/program.h>
#include <spool/backends/cpu/reduce/reduce_loops.h>
#include <spool/backends/cpu/scratch.h>

#include <algorithm>

namespace spool::detail::cpu {

/// A reduction folds no more elements at once, so that computed ones stay in the second-level
/// cache.
inline constexpr int64_t max_block_elements = 1 << 15;

/// Gives one thread of a reduction its terms, from a Program whose values are not in memory.
class ComputedTerms {
 public:
  explicit ComputedTerms(const Program& program)
      : interpreter_(program), size_(element_size(program.views[0]->dtype)) {}

  /// The `block` that would start `offset` elements into those values. One of its strides is 1,
  /// or it has one term for each output. It is packed exactly if it would have been, so that it is
  /// folded in the same order.
  TermBlock compute(TermBlock block, int64_t offset) {
    const bool along = block.output_stride != 1;
    const int64_t length = along ? block.terms : block.outputs;
    const int64_t lines = along ? block.outputs : block.terms;
    int64_t& stride = along ? block.output_stride : block.term_stride;
    if (lines == 1 || stride == length) {
      interpreter_.run_range_into(room_for(lines * length), offset, offset + lines * length);
    } else {
      const int64_t padded = std::min(stride, length + vector_bytes);
      std::byte* target = room_for(lines * padded);
      for (int64_t line = 0; line < lines; ++line) {
        const int64_t first = offset + line * stride;
        interpreter_.run_range_into(target + line * padded * size_, first, first + length);
      }
      stride = padded;
    }
    block.data = memory_->data();
    return block;
  }

 private:
  std::byte* room_for(int64_t elements) {
    if (elements > capacity_) {
      memory_.emplace(elements * size_);
      capacity_ = elements;
    }
    return memory_->data();
  }

  Interpreter interpreter_;
  int64_t size_;
  std::optional<Scratch<std::byte>> memory_;
  int64_t capacity_ = 0;
};

}  // namespace spool::detail::cpu
