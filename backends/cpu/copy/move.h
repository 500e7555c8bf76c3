#pragma once

// Loops that move elements without converting them, for each instruction set.

#include <spool/backends/cpu/elementwise/tiles.h>
#include <spool/tensor/dtype.h>

#include <cstddef>
#include <cstdint>

namespace spool::detail::cpu {

/// Copies between blocks of one dtype, with any strides. They are the same or do not overlap.
void move_block(const Block& target, const Block& source, int64_t rows, int64_t columns);

/// Copies bytes that no cache is expected to hold.
void stream_bytes(std::byte* to, const std::byte* from, int64_t count);

/// Two packed rows, anywhere in memory.
struct RowPair {
  std::byte* to;
  const std::byte* from;
};

/// Works through `count` pairs of rows of `length` elements, in order.
using RowMover = void (*)(DType dtype, const RowPair* pairs, int64_t count, int64_t length);
void copy_rows(DType dtype, const RowPair* pairs, int64_t count, int64_t length);
/// For any dtype but the halves. Integers wrap, and bools are or-ed.
void add_rows(DType dtype, const RowPair* pairs, int64_t count, int64_t length);

}  // namespace spool::detail::cpu
