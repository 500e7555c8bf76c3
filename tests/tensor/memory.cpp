// Who owns which memory: aliases, borrowed blobs, reused buffers and the allocator.

#include <doctest/doctest.h>
#include <spool/spool.h>
#include <spool/tensor/memory/pool.h>

#include <cstdlib>
#include <thread>
#include <vector>

namespace sp = spool;
using doctest::Contains;
using sp::Tensor;
using Floats = std::vector<float>;

TEST_CASE("assignment aliases, and only the in-place forms keep the storage") {
  const Tensor x = sp::ones({3});
  Tensor y = x;
  CHECK(y.data_ptr() == x.data_ptr());
  y = y + x;
  CHECK(y.data_ptr() != x.data_ptr());
  const void* storage = y.data_ptr();
  y += x;
  y.copy_(y + 1);
  sp::add_out(y, y, x);
  CHECK(y.data_ptr() == storage);
  CHECK(y.to_vector<float>() == Floats{5, 5, 5});
  CHECK(x.to_vector<float>() == Floats{1, 1, 1});
}

TEST_CASE("a temporary's buffer is reused only if nothing else refers to it") {
  Tensor alone = sp::ones({2, 3});
  const void* storage = alone.data_ptr();
  const Tensor reused = sp::exp(std::move(alone) * 2 + 1);
  CHECK(reused.data_ptr() == storage);

  const Tensor kept = sp::ones({2, 3});
  const Tensor from_alias = Tensor(kept) + 1;
  const Tensor from_view = kept.t() + 1;
  const Tensor from_detached = kept.detach() + 1;
  CHECK(kept.sum().item<float>() == 6);

  float blob[] = {1, 2};
  const Tensor from_blob = sp::from_blob(blob, {2}) + 1;
  CHECK(blob[0] == 1);

  const auto uses_twice = [](const sp::Operand& a) { return a * 2 + a; };
  CHECK(uses_twice(sp::ones({2})).to_vector<float>() == Floats{3, 3});
}

TEST_CASE("from_blob borrows, and calls its deleter once after the last view") {
  double data[] = {0, 1, 2, 3, 4, 5};
  int deletions = 0;
  Tensor row;
  {
    Tensor x = sp::from_blob(data, {2, 3}, [&](double* pointer) { deletions += pointer == data; });
    CHECK(x.dtype() == sp::float64);
    row = x[1];
  }
  row += 10;
  CHECK(data[3] == 13);
  CHECK(deletions == 0);
  row = Tensor();
  CHECK(deletions == 1);

  CHECK(sp::from_blob(data + 2, {3}, {-1}).to_vector<float>() == Floats{2, 1, 0});
  const double* read_only = data;
  CHECK_THROWS_WITH_AS(sp::from_blob(read_only, {2}).zero_(), Contains("read-only"), sp::Error);
  CHECK_THROWS_AS(sp::from_blob(static_cast<float*>(nullptr), {2}), sp::Error);
}

TEST_CASE("two blobs over one array count as overlapping") {
  Floats data(200, 1);
  sp::from_blob(data.data() + 1, {199}).add_(sp::from_blob(data.data(), {199}));
  Floats expected(200, 2);
  expected[0] = 1;
  CHECK(data == expected);
}

TEST_CASE("a typed pointer needs a row-major tensor") {
  const Tensor x = sp::arange(6.0).reshape({2, 3});
  const Tensor convolved = sp::conv2d(sp::ones({1, 2, 4, 4}), sp::ones({3, 2, 1, 1}));
  for (const Tensor& other : {x.t(), x.select(1, 0), x[0].expand({2, 3}), convolved}) {
    for (const char* remedy : {"contiguous()", "accessor", "untyped data_ptr()"}) {
      CHECK_THROWS_WITH_AS(other.data_ptr<float>(), Contains(remedy), sp::Error);
    }
  }
  CHECK(x.t().data_ptr() == x.data_ptr<float>());
  CHECK(x.t().contiguous().data_ptr<float>()[1] == 3);
  CHECK(x[1].unsqueeze(0).t().data_ptr<float>()[1] == 4);
}

TEST_CASE("an accessor reads and writes any layout") {
  const Tensor x = sp::arange(6.0).reshape({2, 3});
  const Tensor transposed = x.t();
  const auto cells = transposed.accessor<float, 2>();
  CHECK(cells.size(0) == 3);
  CHECK(cells[2][1] == 5);
  cells[0][1] = -1;
  CHECK(x.data_ptr<float>()[3] == -1);
  CHECK_THROWS_WITH_AS((x.accessor<double, 2>()), Contains("float32, not float64"), sp::Error);
  CHECK_THROWS_AS((x.accessor<float, 1>()), sp::Error);
}

TEST_CASE("item refuses several elements, and values out of range") {
  CHECK_THROWS_WITH_AS(sp::ones({2}).item<float>(), Contains("2 elements"), sp::Error);
  CHECK_THROWS_AS(sp::tensor(300).item<uint8_t>(), sp::Error);
  CHECK_THROWS_AS(sp::tensor(-1).item<size_t>(), sp::Error);
  CHECK_THROWS_WITH_AS(Tensor().item<float>(), Contains("undefined"), sp::Error);
  CHECK(sp::tensor(int64_t{9007199254740993}).item<int64_t>() == 9007199254740993);
}

TEST_CASE("impossible sizes are refused before allocating") {
  CHECK_THROWS_WITH_AS(sp::zeros({2, -1}), Contains("negative"), sp::Error);
  CHECK_THROWS_AS(sp::zeros({int64_t{1} << 40, int64_t{1} << 40}), sp::Error);
  CHECK_THROWS_AS(sp::empty({int64_t{1} << 55}), sp::OutOfMemory);
  CHECK_THROWS_WITH_AS(sp::zeros(std::vector<int64_t>(33, 1)), Contains("32 axes"), sp::Error);
  CHECK((sp::ones(std::vector<int64_t>(32, 1)) + 1).sum().item<int>() == 2);
}

TEST_CASE("freed blocks are reused, counted and can be returned to the system" *
          doctest::skip(!sp::detail::caches_memory)) {
  constexpr int64_t bytes = 4 << 20;
  sp::empty_cache();
  const sp::MemoryStats before = sp::memory_stats();
  Tensor x = sp::empty({bytes / 4});
  const void* block = x.data_ptr();
  CHECK(sp::memory_stats().allocated_bytes == before.allocated_bytes + bytes);
  x = Tensor();
  CHECK(sp::memory_stats().cached_bytes == bytes);
  CHECK(sp::empty({bytes / 4}).data_ptr() == block);
  CHECK(sp::memory_stats().cache_hits == before.cache_hits + 1);
  sp::empty_cache();
  CHECK(sp::memory_stats().cached_bytes == 0);

  for (int64_t size = 2000; size < bytes / 4; size += size / 20) sp::empty({size});
  CHECK(sp::memory_stats().cached_bytes <= 2 * sp::memory_stats().peak_allocated_bytes);
}

TEST_CASE("a tensor outlives the thread that made it") {
  Tensor x;
  std::thread([&] { x = sp::arange(4.0) * 2; }).join();
  CHECK(x.to_vector<float>() == Floats{0, 2, 4, 6});
}

TEST_CASE("a DeviceScope nests, and belongs to its thread") {
  const sp::Device missing = sp::Device::cuda(63);
  {
    const sp::DeviceScope outer(missing);
    CHECK_THROWS_WITH_AS(sp::ones({2}), Contains("cuda:63"), sp::Error);
    std::thread([] { CHECK(sp::ones({2}).device() == sp::Device::cpu()); }).join();
    const sp::DeviceScope inner(sp::Device::cpu());
    CHECK(sp::ones({2}).device() == sp::Device::cpu());
  }
  CHECK(sp::default_device() == sp::Device::cpu());
}

TEST_CASE("every float16 survives a round trip through float32, and halves round to even") {
  std::vector<sp::Float16> all(1 << 16);
  for (size_t bits = 0; bits < all.size(); ++bits) all[bits].bits = static_cast<uint16_t>(bits);
  const Floats wide = sp::tensor(all).to_vector<float>();
  int mismatches = 0;
  for (size_t i = 0; i < all.size(); ++i) {
    const bool both_nan = wide[i] != wide[i] && all[i] != all[i];
    mismatches += !both_nan && (wide[i] != all[i] || sp::Float16(wide[i]).bits != all[i].bits);
  }
  CHECK(mismatches == 0);
  CHECK(sp::Float16(2049) == 2048);
  CHECK(sp::Float16(2051) == 2052);
  CHECK(sp::Float16(65520).bits == 0x7C00);
  CHECK(sp::BFloat16(257) == 256);
  CHECK(sp::BFloat16(259) == 260);
}
