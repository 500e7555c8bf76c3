// Measures what this machine can do at best, with the instruction set that spool uses.
//
//   bench_ceilings THREADS BYTES_READ BYTES_WRITTEN [MORE PAIRS]
//
// prints for each pair the least seconds in which that much can be read and that much written, over
// and over, from whichever cache holds it; then the peak flops a second of float32 and of float64.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ceilings.cpp"
#include <benchmark/benchmark.h>
#include <omp.h>
#include <spool/backends/cpu/isa.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <new>
#include <vector>
// foreach_target.h goes first.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#ifndef BENCH_CEILINGS_DECLARED
#define BENCH_CEILINGS_DECLARED
namespace bench {

constexpr int64_t line_floats = 16;
/// Memory is read and written in blocks of this many cache lines.
constexpr int64_t block_lines = 4;
constexpr int64_t block_floats = block_lines * line_floats;

/// One thread's part of the bytes.
struct Traffic {
  const float* in;
  int64_t blocks_read;
  float* out;
  int64_t blocks_written;
};

/// No one access pattern is the fastest at every size or on every machine.
struct Pattern {
  /// A block's lines lie far apart, so that the hardware fetches several streams at once.
  bool is_interleaved;
  bool prefetches;
  bool bypasses_cache;
};

}  // namespace bench
#endif

HWY_BEFORE_NAMESPACE();
namespace bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Returns the flops done. There are enough independent sums to hide the latency of two FMA units.
template <class T>
double multiply_and_add(int64_t steps) {
  constexpr int chains = 12;
  const hn::ScalableTag<T> tag;
  const volatile T opaque = 0.5;
  const auto half = hn::Set(tag, opaque);
  hn::Vec<decltype(tag)> sums[chains];
#pragma GCC unroll 12
  for (int i = 0; i < chains; ++i) sums[i] = hn::Set(tag, opaque * static_cast<T>(i));
    // Unrolled, since on Skylake a branch that lies across a 32-byte boundary halves a short loop's
    // speed.
#pragma GCC unroll 16
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 12
    for (auto& sum : sums) sum = hn::MulAdd(sum, half, half);
  }
  auto total = hn::Zero(tag);
#pragma GCC unroll 12
  for (const auto& sum : sums) total = hn::Add(total, sum);
  T kept = hn::GetLane(hn::SumOfLanes(tag, total));
  benchmark::DoNotOptimize(kept);
  return static_cast<double>(2 * chains * steps * static_cast<int64_t>(hn::Lanes(tag)));
}

double compute(bool is_double, int64_t steps) {
  return is_double ? multiply_and_add<double>(steps) : multiply_and_add<float>(steps);
}

/// Reads and writes in step, so that both end together.
template <bool Prefetches, bool BypassesCache>
void move_once(Traffic traffic, bool is_interleaved) {
  const hn::CappedTag<float, line_floats> tag;
  constexpr int64_t lanes = hn::MaxLanes(tag);
  const int64_t step = is_interleaved ? line_floats : block_floats;
  const int64_t ahead = 12 * step;
  const int64_t in_gap = line_floats * (is_interleaved ? traffic.blocks_read : 1);
  const int64_t out_gap = line_floats * (is_interleaved ? traffic.blocks_written : 1);
  const int64_t turns = std::max(traffic.blocks_read, traffic.blocks_written);
  auto seen = hn::Zero(tag);
  for (int64_t turn = 0, reads_due = 0, writes_due = 0; turn < turns; ++turn) {
    if ((reads_due += traffic.blocks_read) >= turns) {
      reads_due -= turns;
#pragma GCC unroll 4
      for (int64_t line = 0; line < block_lines; ++line) {
        const float* in = traffic.in + line * in_gap;
        if (Prefetches) __builtin_prefetch(in + ahead, 0, 2);
#pragma GCC unroll 4
        for (int64_t i = 0; i < line_floats; i += lanes) seen = hn::Or(seen, hn::Load(tag, in + i));
      }
      traffic.in += step;
    }
    if ((writes_due += traffic.blocks_written) >= turns) {
      writes_due -= turns;
#pragma GCC unroll 4
      for (int64_t line = 0; line < block_lines; ++line) {
        float* out = traffic.out + line * out_gap;
        if (Prefetches && !BypassesCache) __builtin_prefetch(out + ahead);
#pragma GCC unroll 4
        for (int64_t i = 0; i < line_floats; i += lanes) {
          BypassesCache ? hn::Stream(seen, tag, out + i) : hn::Store(seen, tag, out + i);
        }
      }
      traffic.out += step;
    }
  }
  float kept = hn::GetLane(hn::SumOfLanes(tag, seen));
  benchmark::DoNotOptimize(kept);
}

void move_bytes(const Traffic& traffic, Pattern pattern) {
  if (pattern.bypasses_cache) {
    (pattern.prefetches ? move_once<true, true> : move_once<false, true>)(traffic,
                                                                          pattern.is_interleaved);
  } else {
    (pattern.prefetches ? move_once<true, false> : move_once<false, false>)(traffic,
                                                                            pattern.is_interleaved);
  }
}

}  // namespace bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bench {
namespace {

HWY_EXPORT(compute);
HWY_EXPORT(move_bytes);

/// Runs `body(thread)` on all threads at once, `samples` times, and returns the least time in which
/// they could share that work out, each at the best speed that it showed.
template <class Body>
double least_seconds(int samples, const Body& body) {
  double rate = 0;
#pragma omp parallel reduction(+ : rate)
  for (int sample = 0; sample < samples; ++sample) {
#pragma omp barrier
    const double start = omp_get_wtime();
    body(omp_get_thread_num());
    rate = std::max(rate, 1 / (omp_get_wtime() - start));
  }
  return omp_get_max_threads() / rate;
}

double peak_flops(bool is_double) {
  constexpr int64_t steps = 1 << 17;
  const double flops_of_a_step = HWY_DYNAMIC_DISPATCH(compute)(is_double, 1);
  const double seconds = least_seconds(8, [&](int) {
    HWY_DYNAMIC_DISPATCH(compute)
    (is_double, steps);
  });
  return flops_of_a_step * steps * omp_get_max_threads() / seconds;
}

struct Demand {
  int64_t bytes_read;
  int64_t bytes_written;
};

/// Memory in huge pages, with a part for each thread that it has touched first.
class Arena {
 public:
  explicit Arena(int64_t bytes)
      : part_bytes_((bytes / omp_get_max_threads() / huge_page + 2) * huge_page),
        memory_(static_cast<float*>(
            std::aligned_alloc(huge_page, part_bytes_ * omp_get_max_threads()))) {
    if (memory_ == nullptr) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    madvise(memory_, part_bytes_ * omp_get_max_threads(), MADV_HUGEPAGE);
#endif
#pragma omp parallel
    std::memset(part(omp_get_thread_num()), 1, part_bytes_);
  }
  Arena(const Arena&) = delete;
  ~Arena() { std::free(memory_); }

  float* part(int thread) const { return memory_ + thread * (part_bytes_ / sizeof(float)); }

 private:
  static constexpr int64_t huge_page = 2 << 20;
  int64_t part_bytes_;
  float* memory_;
};

double least_seconds_to_move(Demand demand, const Arena& arena) {
  const int64_t bytes_of_blocks = block_floats * int64_t{sizeof(float)} * omp_get_max_threads();
  // An odd count keeps interleaved streams out of each other's cache sets.
  const auto blocks = [&](int64_t bytes) {
    const int64_t count = bytes / bytes_of_blocks;
    return count > 0 ? (count - 1) | 1 : 0;
  };
  const int64_t read = blocks(demand.bytes_read);
  const int64_t written = blocks(demand.bytes_written);
  // Short passes are repeated, so that the start of the threads does not count.
  const int64_t repeats = 1 + (16 << 20) / (1 + demand.bytes_read + demand.bytes_written);
  const auto seconds_of = [&](Pattern pattern, int samples) {
    const auto body = [&](int thread) {
      float* part = arena.part(thread);
      for (int64_t i = 0; i < repeats; ++i) {
        HWY_DYNAMIC_DISPATCH(move_bytes)
        ({part, read, part + read * block_floats, written}, pattern);
      }
    };
    return least_seconds(samples, body) / static_cast<double>(repeats);
  };

  double least = HUGE_VAL;
  Pattern best = {};
  for (int bits = 0; bits < (written > 0 ? 8 : 4); ++bits) {
    const Pattern pattern = {(bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0};
    const double seconds = seconds_of(pattern, 3);
    if (seconds < least) {
      least = seconds;
      best = pattern;
    }
  }
  // The shared cache takes a while to fill with a pass's data.
  const int samples =
      std::clamp(static_cast<int>(0.04 / (least * static_cast<double>(repeats))), 3, 50);
  least = std::min(least, seconds_of(best, samples));
  return least;
}

void measure(const std::vector<Demand>& demands) {
  int64_t most_bytes = 0;
  for (const Demand demand : demands) {
    most_bytes = std::max(most_bytes, demand.bytes_read + demand.bytes_written);
  }
  const Arena arena(most_bytes);
  double single_peak = 0;
  double double_peak = 0;
  for (const Demand demand : demands) {
    std::cout << least_seconds_to_move(demand, arena) << '\n';
    // A shared machine has slow spells, so these samples are spread over the whole run.
    single_peak = std::max(single_peak, peak_flops(false));
    double_peak = std::max(double_peak, peak_flops(true));
  }
  std::cout << single_peak << '\n' << double_peak << '\n';
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  if (argc < 4 || argc % 2 != 0 || std::atoi(argv[1]) < 1) {
    std::cerr << "usage: bench_ceilings THREADS BYTES_READ BYTES_WRITTEN [MORE PAIRS]\n";
    return 2;
  }
  omp_set_num_threads(std::atoi(argv[1]));
  // Asking applies SPOOL_CPU_ISA to Highway's dispatch.
  spool::detail::cpu::cpu_instruction_set();
  std::vector<bench::Demand> demands;
  for (int i = 2; i < argc; i += 2)
    demands.push_back({std::atoll(argv[i]), std::atoll(argv[i + 1])});
  bench::measure(demands);
}
#endif
