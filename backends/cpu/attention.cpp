// Attention on a block of queries at a time. The scores are held transposed, a row for each key, so
// that vectors run across the queries: the softmax then needs no sum within a vector, and the keys
// and values are read where they lie.

#include <spool/backends/cpu/fixed_width.h>
#include <spool/backends/cpu/kernels.h>
#include <spool/backends/cpu/parallel.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/kernels/attention.h>

#include <algorithm>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/attention.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <spool/backends/cpu/simd_math-inl.h>
#include <spool/backends/cpu/simd_square-inl.h>
#include <spool/backends/cpu/tile_product-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

using Product = TileProduct<float, Every>;

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr int64_t block_size = std::max<int64_t>(32, hn::MaxLanes(Tag<float>()));
/// The backward pass takes this many keys at a time, so that its two tiles stay in the first cache.
constexpr int64_t key_chunk = 64;

/// The matrix of a [B, H, rows, columns] view for one of its B * H heads.
template <class T>
Rows<T> head_of(const View& view, int64_t head) {
  const int64_t heads = view.shape[1];
  return {view.as<T>() + head / heads * view.strides[0] + head % heads * view.strides[1],
          view.strides[2]};
}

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

/// One block of one head's queries.
class QueryBlock {
 public:
  QueryBlock(const kernel::Attention& kernel, const Operands& operands, int64_t head, int64_t start,
             float* packed_queries)
      : first(start),
        count(std::min(block_size, operands.in(0).shape[2] - start)),
        features(operands.in(0).shape[3]),
        visible_keys(kernel.causal ? std::min(operands.in(1).shape[2], start + count)
                                   : operands.in(1).shape[2]),
        queries(own_rows<const float>(operands.in(0), head)),
        keys(head_of<const float>(operands.in(1), head)),
        values(head_of<const float>(operands.in(2), head)),
        mask_(operands.has_in(3) ? own_rows<const float>(operands.in(3), head)
                                 : Rows<const float>{nullptr, 0}),
        causal_(kernel.causal),
        packed_(packed_queries) {
    pack_transposed(packed_, queries, count, features, static_cast<float>(kernel.scale));
  }

  template <class T>
  Rows<T> own_rows(const View& view, int64_t head) const {
    const Rows<T> all = head_of<T>(view, head);
    return {all[first], all.stride};
  }

  /// The masked scores of `key_count` keys from `first_key`.
  void score(float* scores, int64_t first_key, int64_t key_count) const {
    Product{key_count,
            block_size,
            features,
            keys[first_key],
            {keys.stride},
            {1},
            {packed_, block_size},
            {scores, block_size}}
        .run();
    for (int64_t i = 0; mask_.data != nullptr && i < count; ++i) {
      const float* row = mask_[i] + first_key;
      for (int64_t key = 0; key < key_count; ++key) scores[key * block_size + i] += row[key];
    }
    if (!causal_) return;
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

  int64_t first;
  int64_t count;
  int64_t features;
  int64_t visible_keys;
  Rows<const float> queries;
  Rows<const float> keys;
  Rows<const float> values;

 private:
  Rows<const float> mask_;
  bool causal_;
  float* packed_;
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

}  // namespace

/// `begin` and `end` count blocks over all the heads.
void attend(const kernel::Attention& kernel, const Operands& operands, int64_t begin, int64_t end) {
  const int64_t queries = operands.in(0).shape[2];
  const int64_t width = operands.in(2).shape[3];
  const int64_t blocks = (queries + block_size - 1) / block_size;
  const Scratch<float> packed(operands.in(0).shape[3] * block_size);
  const Scratch<float> scores(operands.in(1).shape[2] * block_size);
  for (int64_t item = begin; item < end; ++item) {
    const int64_t head = item / blocks;
    const QueryBlock block(kernel, operands, head, item % blocks * block_size, packed.data());
    float peaks[block_size];
    float sums[block_size];
    block.score(scores.data(), 0, block.visible_keys);
    exponentiate(scores.data(), block.visible_keys, peaks, sums);

    const Rows<float> out = block.own_rows<float>(operands.out(0), head);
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
  }
}

/// `begin` and `end` count heads.
void attend_backward(const kernel::Attention& kernel, const Operands& operands, int64_t begin,
                     int64_t end) {
  const Tag<float> d;
  const int64_t queries = operands.in(0).shape[2];
  const int64_t features = operands.in(0).shape[3];
  const int64_t keys = operands.in(1).shape[2];
  const int64_t width = operands.in(2).shape[3];
  const Scratch<float> packed_queries(features * block_size);
  const Scratch<float> packed_grads(width * block_size);
  HWY_ALIGN float weights[key_chunk * block_size];
  HWY_ALIGN float grad_scores[key_chunk * block_size];

  for (int64_t head = begin; head < end; ++head) {
    const Rows<float> grad_keys = head_of<float>(operands.out(1), head);
    const Rows<float> grad_values = head_of<float>(operands.out(2), head);
    for (int64_t key = 0; key < keys; ++key) {
      std::fill_n(grad_keys[key], features, 0.0F);
      std::fill_n(grad_values[key], width, 0.0F);
    }
    for (int64_t first = 0; first < queries; first += block_size) {
      const QueryBlock block(kernel, operands, head, first, packed_queries.data());
      const Rows<float> grad_queries = block.own_rows<float>(operands.out(0), head);
      const Rows<const float> out = block.own_rows<const float>(operands.in(4), head);
      const Rows<const float> grads = block.own_rows<const float>(operands.in(6), head);
      pack_transposed(packed_grads.data(), grads, block.count, width, 1);

      // For each query, `expected` is the mean of the weights' gradients under the weights.
      HWY_ALIGN float peaks[block_size] = {};
      HWY_ALIGN float inverses[block_size] = {};
      HWY_ALIGN float expected[block_size] = {};
      const float* statistics = operands.in(5).as<float>() + 2 * (head * queries + first);
      for (int64_t i = 0; i < block.count; ++i) {
        peaks[i] = statistics[2 * i];
        inverses[i] = statistics[2 * i + 1];
        const Product::D part;
        auto sum = hn::Zero(part);
        for (int64_t j = 0; j < width; j += static_cast<int64_t>(hn::Lanes(part))) {
          sum = hn::MulAdd(hn::LoadU(part, out[i] + j), hn::LoadU(part, grads[i] + j), sum);
        }
        expected[i] = hn::GetLane(hn::SumOfLanes(part, sum));
      }

      for (int64_t key = 0; key < block.visible_keys; key += key_chunk) {
        const int64_t count = std::min(key_chunk, block.visible_keys - key);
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
        const auto scale = hn::Set(d, static_cast<float>(kernel.scale));
        for (int64_t i = 0; i < block_size; i += lanes<float>) {
          const auto peak = hn::Load(d, peaks + i);
          const auto inverse = hn::Load(d, inverses + i);
          const auto mean = hn::Load(d, expected + i);
          for (int64_t at = i; at < count * block_size; at += block_size) {
            const auto weight =
                hn::Mul(vector_exp(hn::Sub(hn::Load(d, weights + at), peak)), inverse);
            const auto excess = hn::Sub(hn::Load(d, grad_scores + at), mean);
            hn::Store(weight, d, weights + at);
            hn::Store(hn::Mul(hn::Mul(weight, scale), excess), d, grad_scores + at);
          }
        }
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
    }
  }
}

void attention(const kernel::Attention& kernel, const Operands& operands) {
  const Shape& shape = operands.in(0).shape;
  const int64_t heads = shape[0] * shape[1];
  const int64_t blocks = (shape[2] + block_size - 1) / block_size;
  const int64_t block_cost = operands.in(1).shape[2] * shape[3] * 2;
  if (kernel.backward) {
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
  HWY_DYNAMIC_DISPATCH(attention)(kernel, operands);
}

}  // namespace spool::detail::cpu
#endif
