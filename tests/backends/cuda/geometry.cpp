#include <doctest/doctest.h>
#include <spool/backends/cuda/kernels/geometry.h>

#include <set>
#include <utility>

using namespace spool::detail::gpu;

TEST_CASE("geometry: a Divider is exact up to the largest int64") {
  constexpr int64_t one = 1;
  const int64_t values[] = {1,
                            2,
                            3,
                            7,
                            10,
                            255,
                            256,
                            641,
                            INT32_MAX,
                            one << 31,
                            (one << 32) + 1,
                            one << 62,
                            (one << 62) + 1,
                            INT64_MAX - 1,
                            INT64_MAX};
  for (const int64_t divisor : values) {
    for (const int64_t near : values) {
      for (const int64_t dividend : {near - 1, near, near / divisor * divisor}) {
        const Divider::Result result = Divider(divisor)(dividend);
        CHECK(result.quotient == dividend / divisor);
        CHECK(result.remainder == dividend % divisor);
      }
    }
  }
}

TEST_CASE("geometry: a row has a warp, unless it is very short or very long") {
  const std::pair<int64_t, int> lanes_by_chunks[] = {{1, 1},    {2, 1},    {9, 8},     {33, 32},
                                                     {128, 32}, {129, 64}, {6283, 256}};
  for (const auto& each : lanes_by_chunks)
    CHECK(row_layout_for(each.first, 4).size() == each.second);
}

TEST_CASE("geometry: a block holds each lane of each group once, and parts cover their line") {
  for (const int64_t length : {1LL, 8LL, 9LL, 100LL, 2048LL, 8449LL, 1000003LL, 5000000000LL}) {
    for (const int64_t adjacent : {1, 2, 3, 9, 33, 5000}) {
      const Lines lines = {adjacent, length, adjacent};
      const GroupLayout layout = layout_for(lines);
      std::set<std::pair<int, int>> places;
      for (int thread = 0; thread < block_size; ++thread) {
        places.emplace(layout.group_of(thread), layout.lane_of(thread));
      }
      CHECK(places.size() == block_size);
      CHECK(*places.rbegin() == std::pair(layout.groups_per_block() - 1, layout.size() - 1));
      CHECK(layout.spacing() <= warp_size);

      const Parts parts = parts_for(lines, layout, 132 * 2048);
      CHECK(parts.count * parts.length >= length);
      CHECK((parts.count - 1) * parts.length < length);
    }
  }
}
