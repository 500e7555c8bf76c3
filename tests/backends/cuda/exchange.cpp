// Runs the code by which lanes merge their values with a host thread for each thread of a block,
// and plain stand-ins for CUB's shuffle and scan.

#include <doctest/doctest.h>
#include <spool/backends/cuda/kernels/exchange.h>

#include <array>
#include <barrier>
#include <numeric>
#include <thread>
#include <vector>

using namespace spool::detail::gpu;

namespace {

/// The lanes that have been merged, which must be neighbours in one group, and in order.
struct Run {
  int group = 0;
  int first = 0;
  int last = 0;

  bool operator==(const Run&) const = default;
};

Run join(const Run& a, const Run& b) {
  const bool follows = a.group == b.group && a.last + 1 == b.first;
  return {follows ? a.group : -1, a.first, b.last};
}

struct Block {
  std::barrier<> barrier{block_size};
  std::array<Run, block_size> values;
  std::array<Tagged<Run>, block_size> tagged;
};

/// One thread's view of its warp or block, from which it cannot reach out.
struct Collective {
  Block& block;
  int thread;
  int size;

  template <Fetch>
  Run fetch(const Run& value, int source) const {
    block.values[thread] = value;
    block.barrier.arrive_and_wait();
    const Run fetched = block.values[thread / size * size + source % size];
    block.barrier.arrive_and_wait();
    return fetched;
  }

  template <class Merge>
  Tagged<Run> inclusive_scan(const Tagged<Run>& value, Merge merge) const {
    block.tagged[thread] = value;
    block.barrier.arrive_and_wait();
    const Tagged<Run>* first = &block.tagged[thread / size * size];
    return std::accumulate(first + 1, first + thread % size + 1, *first, merge);
  }
};

}  // namespace

TEST_CASE("exchange: each lane gets its group's total and the lanes before it, in every layout") {
  std::vector<GroupLayout> layouts;
  for (int spacing_bits = 0; 1 << spacing_bits <= warp_size; ++spacing_bits) {
    for (int size_bits = 0; 1 << (size_bits + spacing_bits) <= block_size; ++size_bits) {
      layouts.push_back({size_bits, spacing_bits});
    }
  }
  Block block;
  std::vector<std::array<Merged<Run>, block_size>> results(layouts.size());
  std::vector<std::array<Run, block_size>> totals(layouts.size());
  const auto work = [&](int thread) {
    for (size_t i = 0; i < layouts.size(); ++i) {
      const GroupLayout layout = layouts[i];
      const Collective collective = {block, thread, layout.fits_in_warp() ? warp_size : block_size};
      const Run own = {layout.group_of(thread), layout.lane_of(thread), layout.lane_of(thread)};
      results[i][thread] = exchange_in(collective, layout, thread, own, join);
      totals[i][thread] = total_in(layout, thread, own, join, [&](const Run& value, int gap) {
        return collective.fetch<Fetch::total>(value, thread ^ gap);
      });
    }
  };
  std::vector<std::thread> threads;
  for (int thread = 0; thread < block_size; ++thread) threads.emplace_back(work, thread);
  for (std::thread& thread : threads) thread.join();

  for (size_t i = 0; i < layouts.size(); ++i) {
    const GroupLayout layout = layouts[i];
    for (int thread = 0; thread < block_size; ++thread) {
      INFO("groups of ", layout.size(), ", spaced by ", layout.spacing(), ": thread ", thread);
      const int group = layout.group_of(thread);
      const int lane = layout.lane_of(thread);
      REQUIRE(results[i][thread].total == Run{group, 0, layout.size() - 1});
      REQUIRE(totals[i][thread] == Run{group, 0, layout.size() - 1});
      if (lane > 0) REQUIRE(results[i][thread].before == Run{group, 0, lane - 1});
    }
  }
}
