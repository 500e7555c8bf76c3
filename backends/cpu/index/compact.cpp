// Compact and Unravel, which find the elements that a mask selects.

#include <spool/backends/cpu/reduce/reduce_loops.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/indexing.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <cstring>

namespace spool::detail::cpu {
namespace {

/// Packs the `count` elements that `mask` selects from `begin` on; `element(i)` is the ith.
template <class T, class Element>
void pack(T* out, int64_t count, const uint8_t* mask, int64_t begin, int64_t end, Element element) {
  int64_t i = begin;
  int64_t packed = 0;
  // Writing every element, and moving on only past the chosen, leaves no branch to mispredict.
  for (; packed + 8 <= count && i + 8 <= end; i += 8) {
    uint64_t eight;
    std::memcpy(&eight, mask + i, sizeof eight);
    if (eight == 0) continue;
#pragma GCC unroll 8
    for (int64_t j = 0; j < 8; ++j) {
      out[packed] = element(i + j);
      packed += mask[i + j] & 1;
    }
  }
  for (; packed < count && i < end; ++i) {
    if (mask[i] != 0) out[packed++] = element(i);
  }
}

}  // namespace

void run(const kernel::Compact&, const Operands& operands) {
  const View& out = operands.out();
  const auto* mask = operands.in().as<uint8_t>();
  const int64_t numel = operands.in().numel;
  constexpr int64_t max_pieces = 64;
  const int64_t pieces = std::clamp<int64_t>(numel / (2 * parallel_grain), 1, max_pieces);
  const auto start_of = [&](int64_t piece) {
    return piece == pieces ? numel : numel / pieces * piece;
  };

  // Where each piece's elements go. The last piece takes what is left, so it needs no count.
  int64_t firsts[max_pieces + 1];
  firsts[0] = 0;
  parallel_for(pieces - 1, 4, [&](int64_t begin, int64_t end) {
    for (int64_t piece = begin; piece < end; ++piece) {
      firsts[piece + 1] = sum_bytes(mask + start_of(piece), start_of(piece + 1) - start_of(piece));
    }
  });
  for (int64_t piece = 1; piece < pieces; ++piece) firsts[piece] += firsts[piece - 1];
  firsts[pieces] = out.numel;

  parallel_for(pieces, 1, [&](int64_t begin, int64_t end) {
    const int64_t count = firsts[end] - firsts[begin];
    if (!operands.has_in(1)) {
      return pack(out.as<int64_t>() + firsts[begin], count, mask, start_of(begin), start_of(end),
                  [](int64_t i) { return i; });
    }
    dispatch_bits(out.dtype, [&]<class T>() {
      pack(out.as<T>() + firsts[begin], count, mask, start_of(begin), start_of(end),
           [values = operands.in(1).as<T>()](int64_t i) { return values[i]; });
    });
  });
}

void run(const kernel::Unravel&, const Operands& operands) {
  const auto* positions = operands.in().as<int64_t>();
  const Shape& shape = operands.in(1).shape;
  const int64_t last = shape.size() - 1;
  const int64_t width = shape[last];
  parallel_for(operands.in().numel, parallel_grain, [&](int64_t begin, int64_t end) {
    int64_t* out = operands.out().as<int64_t>() + begin * shape.size();
    // The positions ascend, so only the first in each row needs a division.
    int64_t outer[max_ndim] = {};
    int64_t row_start = -width;
    for (int64_t i = begin; i < end; ++i) {
      if (positions[i] - row_start >= width) {
        int64_t row = positions[i] / width;
        row_start = row * width;
        for (int64_t axis = last - 1; axis > 0; row /= shape[axis--])
          outer[axis] = row % shape[axis];
        outer[0] = row;
      }
      *out++ = outer[0];
      for (int64_t axis = 1; axis < last; ++axis) *out++ = outer[axis];
      *out++ = positions[i] - row_start;
    }
  });
}

}  // namespace spool::detail::cpu
