// OrderRandomKeys, a bucket sort. Since the keys are spread evenly, their leading bits send them to
// buckets that fit the cache, and the next bits nearly to their places.

#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/simd/prefetch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/random.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>
#include <vector>

namespace spool::detail::cpu {
namespace {

int bits_of(int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(count)));
}

/// A record holds a key's position in its low bits. Above that is as much of the key as fits, less
/// the leading bits that its bucket stands for.
class Records {
 public:
  Records(const int64_t* keys, int64_t count)
      : keys_(keys),
        bucket_bits_(std::clamp(bits_of(count) - 11, 0, 12)),
        position_mask_((uint64_t{1} << bits_of(count)) - 1) {}

  int64_t buckets() const { return int64_t{1} << bucket_bits_; }
  int64_t bucket_of(int64_t position) const { return keys_[position] >> (63 - bucket_bits_); }
  uint64_t record_of(int64_t position) const {
    const uint64_t rest = static_cast<uint64_t>(keys_[position]) << (bucket_bits_ + 1);
    return (rest & ~position_mask_) | static_cast<uint64_t>(position);
  }
  uint64_t position_of(uint64_t record) const { return record & position_mask_; }

  /// For two records of one bucket.
  bool precedes(uint64_t a, uint64_t b) const {
    if ((a ^ b) > position_mask_) return a < b;
    return std::pair(keys_[position_of(a)], a) < std::pair(keys_[position_of(b)], b);
  }

 private:
  const int64_t* keys_;
  int bucket_bits_;
  uint64_t position_mask_;
};

/// Replaces the records of a bucket by their positions, in order.
void sort_bucket(const Records records, uint64_t* bucket, int64_t count) {
  // With two to four slots for each record, few share one.
  const int shift = 63 - bits_of(count);
  const int64_t slots = int64_t{1} << (64 - shift);
  const Scratch<uint32_t> slot_memory(slots);
  const Scratch<uint64_t> sorted_memory(count);
  uint32_t* const next = slot_memory.data();
  uint64_t* const sorted = sorted_memory.data();
  std::fill_n(next, slots, 0);
  for (int64_t i = 0; i < count; ++i) ++next[bucket[i] >> shift];
  std::exclusive_scan(next, next + slots, next, uint32_t{0});
  for (int64_t i = 0; i < count; ++i) sorted[next[bucket[i] >> shift]++] = bucket[i];

  // Ordering neighbours without a branch leaves the insertion sort almost nothing to mispredict.
  uint64_t highest = sorted[0];
  for (int64_t i = 1; i < count; ++i) {
    const uint64_t record = sorted[i];
    sorted[i - 1] = std::min(highest, record);
    highest = std::max(highest, record);
  }
  sorted[count - 1] = highest;
  for (int64_t i = 1; i < count; ++i) {
    for (int64_t j = i; j > 0 && records.precedes(sorted[j], sorted[j - 1]); --j) {
      std::swap(sorted[j], sorted[j - 1]);
    }
  }
  for (int64_t i = 0; i < count; ++i) bucket[i] = records.position_of(sorted[i]);
}

}  // namespace

void run(const kernel::OrderRandomKeys&, const Operands& operands) {
  const int64_t count = operands.out().numel;
  auto* out = operands.out().as<uint64_t>();
  const Records records(operands.in().as<int64_t>(), count);
  const int64_t buckets = records.buckets();
  if (buckets == 1) {
    for (int64_t i = 0; i < count; ++i) out[i] = records.record_of(i);
    return sort_bucket(records, out, count);
  }

  // Each piece of the keys has its own part of every bucket.
  const int64_t pieces = std::clamp<int64_t>(count / (4 * parallel_grain), 1, available_threads());
  std::vector<int64_t> next(pieces * buckets);
  const auto for_each_key = [&](auto body) {
    parallel_for(pieces, 1, [&](int64_t begin, int64_t end) {
      const Records local = records;
      for (int64_t piece = begin; piece < end; ++piece) {
        int64_t* own = next.data() + piece * buckets;
        const int64_t last = count * (piece + 1) / pieces;
        for (int64_t i = count * piece / pieces; i < last; ++i) {
          body(own[local.bucket_of(i)]++, local.record_of(i));
        }
      }
    });
  };
  for_each_key([](int64_t, uint64_t) {});
  int64_t total = 0;
  for (int64_t bucket = 0; bucket < buckets; ++bucket) {
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const int64_t size = std::exchange(next[piece * buckets + bucket], total);
      total += size;
    }
  }
  for_each_key([out](int64_t place, uint64_t record) {
    prefetch(out + place, cache_line);
    out[place] = record;
  });

  const int64_t* ends = next.data() + (pieces - 1) * buckets;
  parallel_for(buckets, 1, [&](int64_t begin, int64_t end) {
    for (int64_t bucket = begin; bucket < end; ++bucket) {
      const int64_t first = bucket == 0 ? 0 : ends[bucket - 1];
      if (first < ends[bucket]) sort_bucket(records, out + first, ends[bucket] - first);
    }
  });
}

}  // namespace spool::detail::cpu
