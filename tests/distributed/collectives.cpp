#include <cmath>
#include <cstdlib>
#include <memory>

#include "support.h"
#include "tests/support/device.h"

namespace {

using dist::ReduceOp;

constexpr sp::DType dtypes[] = {sp::bool_, sp::uint8,   sp::int8,     sp::int16,   sp::int32,
                                sp::int64, sp::float16, sp::bfloat16, sp::float32, sp::float64};

/// Small whole numbers that differ by rank, and that every dtype holds.
sp::Tensor values_of(int64_t owner, const sp::Shape& shape, sp::DType dtype) {
  const sp::Tensor positions = sp::arange(sp::empty(shape).numel()).view(shape);
  return ((positions * (owner + 1) + owner) % 5).to(sp::test::test_device(), dtype);
}

/// This rank's values, in a layout that differs from the next rank's.
sp::Tensor own_values(const sp::Shape& shape, sp::DType dtype) {
  const sp::Tensor values = values_of(rank(), shape, dtype);
  if (values.ndim() != 2) return values;
  if (rank() == 0) return values.t().contiguous().t();
  const sp::Tensor wide = sp::zeros({shape[0], 2 * shape[1]}).to(values.device(), dtype);
  return wide[{sp::Slice(sp::none, sp::none, -1), sp::Slice(1, sp::none, 2)}].copy_(values);
}

void for_each_kind(const std::function<void(const sp::Shape&, sp::DType)>& check) {
  for (const sp::DType dtype : dtypes) {
    for (const sp::Shape& shape : {sp::Shape{}, sp::Shape{0, 3}, sp::Shape{7, 11}}) {
      INFO(dtype, " ", shape);
      check(shape, dtype);
    }
  }
}

struct Squares {
  int64_t size() const { return 11; }
  std::array<sp::Tensor, 2> get(int64_t index, sp::Generator& generator) {
    ++reads;
    return {sp::full({}, index * index), sp::rand({2}, generator)};
  }
  int64_t reads = 0;
};

}  // namespace

TEST_CASE("the job has the ranks that were started") {
  const char* started = std::getenv("SPOOL_TEST_RANKS");
  CHECK(ranks() == (started != nullptr ? std::atoi(started) : 1));
  CHECK(sp::equal(sp::stack(dist::all_gather(sp::full({}, rank()))), sp::arange(ranks())));
}

TEST_CASE("all_reduce of every dtype, op and layout") {
  for_each_kind([](const sp::Shape& shape, sp::DType dtype) {
    std::vector<sp::Tensor> parts;
    for (int64_t r = 0; r < ranks(); ++r) parts.push_back(values_of(r, shape, dtype));
    const sp::Tensor all = sp::stack(parts).to(sp::float64);
    const auto check = [&](ReduceOp op, const sp::Tensor& expected) {
      const sp::Tensor x = own_values(shape, dtype);
      dist::all_reduce(x, op);
      CHECK(sp::allclose(x, expected.to(dtype)));
    };
    check(ReduceOp::sum, all.sum(0));
    check(ReduceOp::product, all.prod(0));
    check(ReduceOp::min, all.amin(0));
    check(ReduceOp::max, all.amax(0));
    if (sp::is_floating_point(dtype)) check(ReduceOp::avg, all.mean(0));
  });
}

TEST_CASE("broadcast and all_gather of every dtype and layout") {
  for_each_kind([](const sp::Shape& shape, sp::DType dtype) {
    const std::vector<sp::Tensor> parts = dist::all_gather(own_values(shape, dtype));
    CHECK(std::ssize(parts) == ranks());
    for (int64_t source = 0; source < ranks(); ++source) {
      const sp::Tensor x = own_values(shape, dtype);
      dist::broadcast(x, source);
      CHECK(sp::equal(x, values_of(source, shape, dtype)));
      CHECK(sp::equal(parts.at(source), x));
    }
  });
  CHECK(sp::equal(dist::all_gather(sp::ones({1}).expand({4})).back(), sp::ones({4})));
}

TEST_CASE("reductions treat extremes as the ops do") {
  for (int64_t owner = 0; owner < ranks(); ++owner) {
    for (const ReduceOp op : {ReduceOp::min, ReduceOp::max}) {
      CHECK(dist::all_reduce(sp::full({40}, rank() == owner ? NAN : 1), op)
                .isnan()
                .all()
                .item<bool>());
    }
  }
  const sp::Tensor bytes = dist::all_reduce(sp::full({200}, 100, {.dtype = sp::int8}));
  CHECK((bytes == static_cast<int8_t>(100 * ranks())).all().item<bool>());
  const int64_t large = (int64_t{1} << 60) + 1;
  CHECK(dist::all_reduce(sp::full({}, large)).item<int64_t>() == large * ranks());
  // The sum is past the range of float16, but the average is not.
  const sp::Tensor halves = sp::full({}, 60000, {.dtype = sp::float16});
  CHECK(dist::all_reduce(halves, ReduceOp::avg).item<double>() == 60000);
}

TEST_CASE("a large tensor is sent in several messages") {
  const int64_t count = (int64_t{1} << 23) + 5;
  const sp::Tensor ramp = sp::arange(count, {.dtype = sp::float64});
  CHECK(sp::equal(dist::all_reduce(ramp.clone()), ramp * ranks()));
  CHECK(sp::equal(dist::broadcast(ramp + rank(), 0), ramp));
}

TEST_CASE("a collective runs in order with queued ops") {
  const sp::AsyncScope async;
  const sp::Tensor square = sp::ones({200, 200});
  const sp::Tensor x = sp::matmul(square, square);
  const sp::Tensor before = sp::matmul(x, square);
  dist::all_reduce(x);
  const sp::Tensor after = x + 1;
  CHECK((before == 200 * 200).all().item<bool>());
  CHECK((after == 200 * ranks() + 1).all().item<bool>());
}

TEST_CASE("collectives and the tape") {
  const sp::Tensor w = sp::ones({2}, {.requires_grad = true});
  check_refused("no derivative", [&] { dist::all_reduce(w * 2); });
  check_refused("no derivative", [&] { dist::broadcast(w, 0); });
  check_refused("no derivative", [&] { dist::all_gather(w); });

  const sp::Tensor loss = (w * w).sum();
  {
    const sp::NoGrad no_grad;
    CHECK(dist::all_reduce(w).sum().item<int64_t>() == 2 * ranks());
  }
  check_refused("overwritten", [&] { loss.backward(); });
}

TEST_CASE("bad arguments") {
  check_refused("undefined", [] { dist::all_reduce({}); });
  check_refused("no rank -1", [] { dist::broadcast(sp::ones({1}), -1); });
  check_refused("there is no rank", [] { dist::broadcast(sp::ones({1}), ranks()); });
  check_refused("int64 cannot hold", [] { dist::all_reduce(sp::arange(2), ReduceOp::avg); });
  check_refused("broadcast", [] { dist::all_reduce(sp::ones({1}).expand({3})); });
}

TEST_CASE("ranks that disagree all throw, and change nothing") {
  if (ranks() == 1) {
    MESSAGE("skipped: it takes two ranks");
    return;
  }
  const bool odd = rank() == 1;
  const sp::Tensor x = sp::ones({2, 3});
  check_refused("rank 0 has float32 [2, 3], but rank 1 has float32 [3, 2]",
                [&] { dist::all_reduce(odd ? x.t() : x); });
  check_refused("rank 1 has int32 [2, 3]", [&] { dist::all_gather(odd ? x.to(sp::int32) : x); });
  check_refused("rank 0 has src 0, but rank 1 has src 1", [&] { dist::broadcast(x, rank()); });
  check_refused("rank 1 has ReduceOp::max",
                [&] { dist::all_reduce(x, odd ? ReduceOp::max : ReduceOp::sum); });
  check_refused("rank 0 is at all_reduce, but rank 1 is at barrier",
                [&] { odd ? dist::barrier() : static_cast<void>(dist::all_reduce(x)); });
  check_refused("rank 0 has samples = 2, but rank 1 has samples = 3",
                [&] { dist::DataLoader({odd ? x.t() : x}); });
  check_refused("rank 1 has 0 batches",
                [&] { dist::DataLoader({x}, {.batch_size = 3, .drop_last = odd}); });
  CHECK(sp::equal(dist::all_reduce(x), sp::full({2, 3}, ranks(), {.dtype = sp::float32})));
}

TEST_CASE("the shards of a batch make up that of one process") {
  const sp::Tensor ids = sp::arange(11);
  for (const int64_t prefetch : {0, 2}) {
    // Every rank uses the seed of rank 0.
    dist::DataLoader shards(
        {ids}, {.batch_size = 5, .shuffle = true, .seed = rank(), .prefetch = prefetch});
    sp::nn::DataLoader whole({ids}, {.batch_size = 5, .shuffle = true, .seed = 0});
    for (int epoch = 0; epoch < 2; ++epoch) {
      int batches = 0;
      for (const auto& [shard] : shards) {
        const sp::Tensor batch = whole.next()[0];
        const int64_t count = batch.numel();
        const int64_t start = count / ranks() * rank() + std::min(rank(), count % ranks());
        CHECK(sp::equal(shard, batch.narrow(0, start, shard.numel())));
        CHECK(dist::all_reduce(sp::full({}, shard.numel())).item<int64_t>() == count);
        CHECK(shard.numel() <= (count + ranks() - 1) / ranks());
        ++batches;
      }
      CHECK(batches == 3);
    }
  }
}

TEST_CASE("a rank reads only its shard of a dataset, and resumes") {
  const sp::nn::DataLoaderOptions options{.batch_size = 5, .shuffle = true, .seed = 3};
  const auto squares = std::make_shared<Squares>();
  dist::DataLoader shards(squares, options);
  sp::nn::DataLoader whole(Squares{}, options);

  const auto [first, draws] = shards.next();
  CHECK(squares->reads == first.numel());
  CHECK(sp::allclose(dist::all_reduce(draws.sum(0)), whole.next()[1].sum(0)));

  dist::DataLoader resumed(Squares{}, {.batch_size = 5, .shuffle = true});
  resumed.load_state_dict(shards.state_dict());
  CHECK(sp::equal(resumed.next()[0], shards.next()[0]));
  CHECK(resumed.next()[1].shape() == sp::Shape{rank() == 0 ? 1 : 0, 2});
}
