// kernel::Sort and kernel::Search. Elements become unsigned keys, so one kernel serves every dtype.

#include <spool/backends/cuda/kernels/elements.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/kernels/sort.h>
#include <spool/backends/math/sort_key.h>

#include <bit>

namespace spool::detail::gpu {
namespace {

/// Reads elements as unsigned integers that have the order which the contract asks for.
class Keys {
 public:
  explicit Keys(const View& view, bool descending = false)
      : array_(view), key_(view.dtype), flip_(descending ? key_.highest() : 0) {}

  int bits() const { return key_.bits(); }

  SPOOL_DEVICE uint64_t raw(int64_t i) const { return array_.get_bits(i); }
  SPOOL_DEVICE uint64_t operator[](int64_t i) const { return key_(raw(i)) ^ flip_; }

 private:
  AnyArray array_;
  math::SortKey<uint64_t> key_;
  uint64_t flip_;
};

struct SortedRows {
  Keys keys;
  Divider length;
  int64_t first;
  int64_t kept;
  int64_t* positions;
  AnyArray values;

  /// Puts the element at `position` of a row at `rank` in its output.
  SPOOL_DEVICE void place(int64_t row, int64_t rank, int64_t position) const {
    rank -= first;
    if (rank < 0 || rank >= kept) return;
    positions[row * kept + rank] = position;
    if (values.data == nullptr) return;
    values.set_bits(row * kept + rank, keys.raw(row * length.divisor() + position));
  }
};

/// In a short row, each element counts those that come before it.
struct RankKernel {
  static constexpr int64_t longest_row = 256;
  SortedRows rows;

  SPOOL_DEVICE void operator()(int64_t i) const {
    const Divider::Result place = rows.length(i);
    const uint64_t own = rows.keys[i];
    const int64_t start = i - place.remainder;
    int64_t rank = 0;
    for (int64_t j = start; j < start + rows.length.divisor(); ++j) {
      const uint64_t other = rows.keys[j];
      rank += other < own || (other == own && j < i) ? 1 : 0;
    }
    rows.place(place.quotient, rank, place.remainder);
  }
};

/// Long rows are sorted all together, with the row's number above the key where there is room.
struct MakePairs {
  SortedRows rows;
  platform::Pairs pairs;
  int key_bits;

  SPOOL_DEVICE void operator()(int64_t i) const {
    const auto row = static_cast<uint64_t>(rows.length(i).quotient);
    pairs.keys[i] = rows.keys[i] | (key_bits < 64 ? row << key_bits : 0);
    pairs.values[i] = i;
  }
};

/// Where there is none, a second stable sort brings each row together again.
struct KeyByRow {
  Divider length;
  platform::Pairs pairs;

  SPOOL_DEVICE void operator()(int64_t i) const {
    pairs.keys[i] = length(pairs.values[i]).quotient;
  }
};

struct PlacePairs {
  SortedRows rows;
  const int64_t* order;

  SPOOL_DEVICE void operator()(int64_t i) const {
    const Divider::Result place = rows.length(i);
    rows.place(place.quotient, place.remainder, order[i] - (i - place.remainder));
  }
};

struct SearchKernel {
  Keys rows;
  Keys values;
  int64_t* out;
  int64_t row_length;
  Divider values_per_row;
  bool right;

  SPOOL_DEVICE void operator()(int64_t i) const {
    const int64_t start = values_per_row(i).quotient * row_length;
    const uint64_t value = values[i];
    int64_t low = 0;
    for (int64_t high = row_length; low < high;) {
      const int64_t middle = low + (high - low) / 2;
      const uint64_t key = rows[start + middle];
      if (right ? key <= value : key < value) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    out[i] = low;
  }
};

}  // namespace

void run(OpContext& context, const kernel::Sort& sort, const Operands& operands) {
  const View& in = operands.in();
  require_dtype<RealTypes>(operands.op, in.dtype);
  const int64_t count = in.numel;
  const int64_t length = in.shape.back();
  const SortedRows rows = {Keys(in, sort.descending),
                           Divider(length),
                           sort.first,
                           operands.out().shape.back(),
                           operands.out().as<int64_t>(),
                           operands.has_out(1) ? AnyArray(operands.out(1)) : AnyArray()};
  if (length <= RankKernel::longest_row) {
    launch_threads(context, count, RankKernel{rows});
    return;
  }

  const platform::Pairs first = {context.scratch<uint64_t>(count), context.scratch<int64_t>(count)};
  const platform::Pairs second = {context.scratch<uint64_t>(count),
                                  context.scratch<int64_t>(count)};
  const int key_bits = rows.keys.bits();
  const auto row_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(count / length - 1)));
  launch_threads(context, count, MakePairs{rows, first, key_bits});
  platform::Pairs sorted =
      platform::sort_pairs(context, first, second, count, std::min(key_bits + row_bits, 64));
  if (key_bits + row_bits > 64) {
    launch_threads(context, count, KeyByRow{rows.length, sorted});
    const platform::Pairs alternate = sorted.keys == first.keys ? second : first;
    sorted = platform::sort_pairs(context, sorted, alternate, count, row_bits);
  }
  launch_threads(context, count, PlacePairs{rows, sorted.values});
}

void run(OpContext& context, const kernel::Search& search, const Operands& operands) {
  const View& rows = operands.in(0);
  const View& values = operands.in(1);
  require_dtype<RealTypes>(operands.op, values.dtype);
  const int64_t per_row = rows.ndim() == 1 ? values.numel : values.shape.back();
  launch_threads(context, values.numel,
                 SearchKernel{Keys(rows), Keys(values), operands.out().as<int64_t>(),
                              rows.shape.back(), Divider(per_row), search.right});
}

const Registration<kernel::Sort, run> sort_registration;
const Registration<kernel::Search, run> search_registration;

}  // namespace spool::detail::gpu
