// Attention on a block of queries at a time. The scores are held transposed, a row for each key, so
// that vectors run across the queries: the softmax then needs no sum within a vector, and the keys
// and values are read in place, unless they are halves or fill no whole number of vectors.

#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/simd/fixed_width.h>
#include <spool/backends/cpu/staged.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/attention.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/nn/attention.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <spool/backends/cpu/gemm/tile_product-inl.h>
#include <spool/backends/cpu/simd/math-inl.h>
#include <spool/backends/cpu/simd/square-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

using Product = TileProduct<float, Every>;

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr int64_t block_size = std::max<int64_t>(32, hn::MaxLanes(Tag<float>()));
/// The backward pass takes this many keys at a time, so that its two tiles stay in the L1 cache.
constexpr int64_t key_chunk = 64;

/// Where a row of one of the B * H heads starts in a [B, H, rows, columns] view.
int64_t offset_of(const View& view, int64_t head, int64_t row) {
  const int64_t heads = view.shape[1];
  return head / heads * view.strides[0] + head % heads * view.strides[1] + row * view.strides[2];
}

/// Up to `most` rows at a time of one head of such a view, as whole vectors of float32. The zeros
/// that pad them change no score, and give results that are not stored.
class HeadRows {
 public:
  HeadRows(const View& view, int64_t most)
      : view_(view), staged_(view, {view.shape[3], most, view.strides[2]}, lanes<float>) {}

  int64_t width() const { return staged_.width(); }

  Rows<const float> load(int64_t head, int64_t first, int64_t count) const {
    return {staged_.load(offset_of(view_, head, first), view_.shape[3], count), staged_.stride()};
  }
  Rows<float> target(int64_t head, int64_t first) const {
    return {staged_.target(offset_of(view_, head, first)), staged_.stride()};
  }
  void store(int64_t head, int64_t first, int64_t count) const {
    staged_.store(offset_of(view_, head, first), view_.shape[3], count);
  }

 private:
  const View& view_;
  Staged<float> staged_;
};

/// `factor` times the transpose of `count` rows, with zeros for the rest of the block.
void pack_transposed(float* packed, Rows<const float> rows, int64_t count, int64_t width,
                     float factor) {
  const Tag<float> d;
  for (int64_t i = 0; i < block_size; i += lanes<float>) {
    const int64_t first = std::min(i, count - 1);
    for (int64_t j = 0; j < width; j += lanes<float>) {
      pack_square(rows[first] + j, rows.stride, count - i, lanes<float>,
                  packed + j * block_size + i, block_size);
    }
  }
  for (int64_t i = 0; factor != 1 && i < width * block_size; i += lanes<float>) {
    hn::Store(hn::Mul(hn::Load(d, packed + i), hn::Set(d, factor)), d, packed + i);
  }
}

/// One block of one head's queries at a time, with that head's keys and values.
class QueryBlock {
 public:
  QueryBlock(const kernel::Attention& kernel, const Operands& operands)
      : kernel_(kernel),
        operands_(operands),
        query_rows_(operands.in(0), block_size),
        key_rows_(operands.in(1), operands.in(1).shape[2]),
        value_rows_(operands.in(2), operands.in(2).shape[2]),
        packed_(features() * block_size) {
    if (operands.has_in(3)) mask_row_.emplace(operands.in(3), TileShape{operands.in(3).shape[3]});
  }

  /// The padded lengths of a query and of a value.
  int64_t features() const { return query_rows_.width(); }
  int64_t width() const { return value_rows_.width(); }

  void move_to(int64_t head, int64_t start) {
    const int64_t key_count = operands_.in(1).shape[2];
    if (std::exchange(head_, head) != head) {
      keys = key_rows_.load(head, 0, key_count);
      values = value_rows_.load(head, 0, key_count);
    }
    first = start;
    count = std::min(block_size, operands_.in(0).shape[2] - start);
    visible_keys = kernel_.causal ? std::min(key_count, start + count) : key_count;
    queries = query_rows_.load(head, first, count);
    pack_transposed(packed_.data(), queries, count, features(), static_cast<float>(kernel_.scale));
  }

  /// The masked scores of `key_count` keys from `first_key`.
  void score(float* scores, int64_t first_key, int64_t key_count) const {
    Product{key_count,
            block_size,
            features(),
            keys[first_key],
            {keys.stride},
            {1},
            {packed_.data(), block_size},
            {scores, block_size}}
        .run();
    for (int64_t i = 0; mask_row_ && i < count; ++i) {
      const float* row =
          mask_row_->load(offset_of(operands_.in(3), head_, first + i) + first_key, key_count);
      for (int64_t key = 0; key < key_count; ++key) scores[key * block_size + i] += row[key];
    }
    if (!kernel_.causal) return;
    const Tag<float> d;
    for (int64_t key = std::max(first_key, first + 1); key < first_key + key_count; ++key) {
      float* row = scores + (key - first_key) * block_size;
      for (int64_t i = 0; i < key - first; i += lanes<float>) {
        const auto hidden = hn::FirstN(d, static_cast<size_t>(key - first - i));
        hn::StoreU(hn::IfThenElse(hidden, hn::Set(d, -infinity), hn::LoadU(d, row + i)), d,
                   row + i);
      }
    }
  }

  int64_t first = 0;
  int64_t count = 0;
  int64_t visible_keys = 0;
  Rows<const float> queries = {};
  Rows<const float> keys = {};
  Rows<const float> values = {};

 private:
  const kernel::Attention& kernel_;
  const Operands& operands_;
  HeadRows query_rows_;
  HeadRows key_rows_;
  HeadRows value_rows_;
  std::optional<Staged<float>> mask_row_;
  Scratch<float> packed_;
  int64_t head_ = -1;
};

/// Replaces each column of scores by exp(score - peak), and gives its peak and its sum.
void exponentiate(float* scores, int64_t keys, float* peaks, float* sums) {
  const Tag<float> d;
  for (int64_t i = 0; i < block_size; i += lanes<float>) {
    auto peak = hn::Set(d, -infinity);
    for (int64_t key = 0; key < keys; ++key) {
      peak = hn::Max(peak, hn::LoadU(d, scores + key * block_size + i));
    }
    peak = hn::IfThenZeroElse(hn::Eq(peak, hn::Set(d, -infinity)), peak);
    auto sum = hn::Zero(d);
    for (int64_t key = 0; key < keys; ++key) {
      float* at = scores + key * block_size + i;
      const auto weight = vector_exp(hn::Sub(hn::LoadU(d, at), peak));
      hn::StoreU(weight, d, at);
      sum = hn::Add(sum, weight);
    }
    hn::StoreU(peak, d, peaks + i);
    hn::StoreU(sum, d, sums + i);
  }
}

/// What the backward pass needs to know of each query in a block.
struct QueryStatistics {
  QueryStatistics(const float* saved, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      peaks[i] = saved[2 * i];
      inverses[i] = saved[2 * i + 1];
    }
  }

  void expect_from_result(Rows<const float> out, Rows<const float> grads, int64_t count,
                          int64_t width) {
    const Tag<float> d;
    for (int64_t i = 0; i < count; ++i) {
      auto sum = hn::Zero(d);
      for (int64_t j = 0; j < width; j += lanes<float>) {
        sum = hn::MulAdd(hn::LoadU(d, out[i] + j), hn::LoadU(d, grads[i] + j), sum);
      }
      expected[i] = hn::GetLane(hn::SumOfLanes(d, sum));
    }
  }

  /// The tiles must hold all the visible `keys`.
  void expect_from_scores(const float* scores, const float* grad_weights, int64_t keys) {
    const Tag<float> d;
    for (int64_t i = 0; i < block_size; i += lanes<float>) {
      const auto peak = hn::Load(d, peaks + i);
      auto sum = hn::Zero(d);
      for (int64_t at = i; at < keys * block_size; at += block_size) {
        sum = hn::MulAdd(vector_exp(hn::Sub(hn::Load(d, scores + at), peak)),
                         hn::Load(d, grad_weights + at), sum);
      }
      hn::Store(hn::Mul(sum, hn::Load(d, inverses + i)), d, expected + i);
    }
  }

  /// Turns scores into weights, and the weights' gradients into those of the scores.
  void differentiate(float* scores, float* grads, int64_t keys, double factor) const {
    const Tag<float> d;
    const auto scale = hn::Set(d, static_cast<float>(factor));
    for (int64_t i = 0; i < block_size; i += lanes<float>) {
      const auto peak = hn::Load(d, peaks + i);
      const auto inverse = hn::Load(d, inverses + i);
      const auto mean = hn::Load(d, expected + i);
      for (int64_t at = i; at < keys * block_size; at += block_size) {
        const auto weight = hn::Mul(vector_exp(hn::Sub(hn::Load(d, scores + at), peak)), inverse);
        const auto excess = hn::Sub(hn::Load(d, grads + at), mean);
        hn::Store(weight, d, scores + at);
        hn::Store(hn::Mul(hn::Mul(weight, scale), excess), d, grads + at);
      }
    }
  }

  HWY_ALIGN float peaks[block_size] = {};
  HWY_ALIGN float inverses[block_size] = {};
  /// The mean of the weights' gradients under the weights.
  HWY_ALIGN float expected[block_size] = {};
};

}  // namespace

/// `begin` and `end` count blocks over all the heads.
void attend(const kernel::Attention& kernel, const Operands& operands, int64_t begin, int64_t end) {
  const int64_t queries = operands.in(0).shape[2];
  const int64_t blocks = (queries + block_size - 1) / block_size;
  QueryBlock block(kernel, operands);
  const int64_t width = block.width();
  const HeadRows out_rows(operands.out(0), block_size);
  const Scratch<float> scores(operands.in(1).shape[2] * block_size);
  for (int64_t item = begin; item < end; ++item) {
    const int64_t head = item / blocks;
    block.move_to(head, item % blocks * block_size);
    float peaks[block_size];
    float sums[block_size];
    block.score(scores.data(), 0, block.visible_keys);
    exponentiate(scores.data(), block.visible_keys, peaks, sums);

    const Rows<float> out = out_rows.target(head, block.first);
    Product{block.count, width,        block.visible_keys, scores.data(),
            {1},         {block_size}, block.values,       out}
        .run();
    float* statistics = operands.out(1).as<float>() + 2 * (head * queries + block.first);
    for (int64_t i = 0; i < block.count; ++i) {
      const float inverse = sums[i] == 0 ? 0 : 1 / sums[i];
      float* row = out[i];
#pragma omp simd
      for (int64_t j = 0; j < width; ++j) row[j] *= inverse;
      statistics[2 * i] = peaks[i];
      statistics[2 * i + 1] = inverse;
    }
    out_rows.store(head, block.first, block.count);
  }
}

/// `begin` and `end` count heads.
void attend_backward(const kernel::Attention& kernel, const Operands& operands, int64_t begin,
                     int64_t end) {
  const int64_t queries = operands.in(0).shape[2];
  const int64_t keys = operands.in(1).shape[2];
  QueryBlock block(kernel, operands);
  const int64_t features = block.features();
  const int64_t width = block.width();
  const HeadRows grad_query_rows(operands.out(0), block_size);
  const HeadRows grad_key_rows(operands.out(1), keys);
  const HeadRows grad_value_rows(operands.out(2), keys);
  const HeadRows grad_rows(operands.in(6), block_size);
  std::optional<HeadRows> out_rows;
  if (operands.has_in(4)) out_rows.emplace(operands.in(4), block_size);
  const int64_t chunk = out_rows ? std::min(key_chunk, keys) : keys;
  const Scratch<float> packed_grads(width * block_size);
  const Scratch<float> tiles(2 * chunk * block_size);
  float* weights = tiles.data();
  float* grad_scores = weights + chunk * block_size;

  for (int64_t head = begin; head < end; ++head) {
    const Rows<float> grad_keys = grad_key_rows.target(head, 0);
    const Rows<float> grad_values = grad_value_rows.target(head, 0);
    for (int64_t key = 0; key < keys; ++key) {
      std::fill_n(grad_keys[key], features, 0.0F);
      std::fill_n(grad_values[key], width, 0.0F);
    }
    for (int64_t first = 0; first < queries; first += block_size) {
      block.move_to(head, first);
      const Rows<float> grad_queries = grad_query_rows.target(head, first);
      const Rows<const float> grads = grad_rows.load(head, first, block.count);
      pack_transposed(packed_grads.data(), grads, block.count, width, 1);
      QueryStatistics statistics(operands.in(5).as<float>() + 2 * (head * queries + first),
                                 block.count);
      if (out_rows) {
        statistics.expect_from_result(out_rows->load(head, first, block.count), grads, block.count,
                                      width);
      }

      for (int64_t key = 0; key < block.visible_keys; key += chunk) {
        const int64_t count = std::min(chunk, block.visible_keys - key);
        block.score(weights, key, count);
        Product{count,
                block_size,
                width,
                block.values[key],
                {block.values.stride},
                {1},
                {packed_grads.data(), block_size},
                {grad_scores, block_size}}
            .run();
        if (!out_rows) statistics.expect_from_scores(weights, grad_scores, count);
        statistics.differentiate(weights, grad_scores, count, kernel.scale);
        Product{count,
                width,
                block.count,
                weights,
                {block_size},
                {1},
                grads,
                {grad_values[key], grad_values.stride},
                {grad_values[key], grad_values.stride}}
            .run();
        Product{count,
                features,
                block.count,
                grad_scores,
                {block_size},
                {1},
                block.queries,
                {grad_keys[key], grad_keys.stride},
                {grad_keys[key], grad_keys.stride}}
            .run();
        Product{block.count,
                features,
                count,
                grad_scores,
                {1},
                {block_size},
                {block.keys[key], block.keys.stride},
                grad_queries,
                {key == 0 ? nullptr : grad_queries.data, grad_queries.stride}}
            .run();
      }
      grad_query_rows.store(head, first, block.count);
    }
    grad_key_rows.store(head, 0, keys);
    grad_value_rows.store(head, 0, keys);
  }
}

void attention(const kernel::Attention& kernel, const Operands& operands) {
  const Shape& shape = operands.in(0).shape;
  const int64_t heads = shape[0] * shape[1];
  const int64_t blocks = (shape[2] + block_size - 1) / block_size;
  const int64_t block_cost = operands.in(1).shape[2] * shape[3] * 2;
  if (kernel.pass == kernel::Pass::backward) {
    parallel_for(heads, grain_for(blocks * block_cost), [&](int64_t begin, int64_t end) {
      attend_backward(kernel, operands, begin, end);
    });
  } else {
    parallel_for(heads * blocks, grain_for(block_cost),
                 [&](int64_t begin, int64_t end) { attend(kernel, operands, begin, end); });
  }
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(attention);

void run(const kernel::Attention& kernel, const Operands& operands) {
  require_dtype<UnionOf<TypeSet<float>, HalfTypes>>(operands.op, operands.in().dtype);
  HWY_DYNAMIC_DISPATCH(attention)(kernel, operands);
}

}  // namespace spool::detail::cpu
#endif
