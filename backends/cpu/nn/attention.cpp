// Attention on a block of queries at a time. The scores are held transposed, a row for each key, so
// that vectors run across the queries: the softmax then needs no sum within a vector, and the keys
// and values are read in place, unless they are halves, fill no whole number of vectors, or lie
// apart and are read many times. A few queries have a loop of their own, with vectors across the
// keys.

#include <spool/backends/cpu/gemm/gemm.h>
#include <spool/backends/cpu/scratch.h>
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

#include <spool/backends/cpu/simd/math-inl.h>
#include <spool/backends/cpu/simd/square-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T>
struct Rows {
  T* data;
  int64_t stride;

  T* operator[](int64_t row) const { return data + row * stride; }
  Rows from(int64_t row) const { return {data + row * stride, stride}; }
  Matrix<float> matrix() const { return {data, stride, 1}; }
};

/// out = a b, or with `accumulates` out += a b, where a is `m` by `k` and b is `k` by `n`.
void multiply_tiles(int64_t m, int64_t n, int64_t k, Matrix<float> a, Matrix<float> b,
                    Rows<float> out, bool accumulates = false) {
  constexpr int64_t depth = 128;
  multiply_by_rows(Gemm<float>{m, n, k, a, b, out.data, out.stride, nullptr, accumulates, depth});
}

constexpr float infinity = std::numeric_limits<float>::infinity();
/// Whole vectors, and whole tiles of the product kernel.
constexpr int64_t block_size = 48;
/// A pass takes this many keys at a time, so that its tiles of scores stay in the L1 cache.
constexpr int64_t forward_chunk = 96;
constexpr int64_t backward_chunk = 48;

/// Where a row of one of the B * H heads starts in a [B, H, rows, columns] view.
int64_t offset_of(const View& view, int64_t head, int64_t row) {
  const int64_t heads = view.shape[1];
  return head / heads * view.strides[0] + head % heads * view.strides[1] + row * view.strides[2];
}

/// Up to `most` rows at a time of one head of such a view, as whole vectors of float32. The zeros
/// that pad them change no score, and give results that are not stored.
class HeadRows {
 public:
  HeadRows(const View& view, int64_t most, bool packs = false)
      : view_(view), staged_(view, {view.shape[3], most, view.strides[2]}, lanes<float>, packs) {}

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

/// `factor` times the transpose of `count` rows, with zeros for the rest of the last vector.
void pack_transposed(float* packed, Rows<const float> rows, int64_t count, int64_t width,
                     float factor) {
  const Tag<float> d;
  for (int64_t i = 0; i < count; i += lanes<float>) {
    for (int64_t j = 0; j < width; j += lanes<float>) {
      pack_square(rows[i] + j, rows.stride, count - i, lanes<float>, packed + j * block_size + i,
                  block_size);
    }
    for (int64_t at = i; factor != 1 && at < width * block_size; at += block_size) {
      hn::Store(hn::Mul(hn::Load(d, packed + at), hn::Set(d, factor)), d, packed + at);
    }
  }
}

/// Whether the keys are read often enough to pay for a copy. The rows of interleaved heads lie
/// apart, so they evict each other from the caches.
bool packs_keys(const Operands& operands) { return operands.in(0).shape[2] > block_size; }

/// One block of one head's queries at a time, with that head's keys and values.
class QueryBlock {
 public:
  QueryBlock(const kernel::Attention& kernel, const Operands& operands)
      : kernel_(kernel),
        operands_(operands),
        query_rows_(operands.in(0), block_size, kernel.pass == kernel::Pass::backward),
        key_rows_(operands.in(1), operands.in(1).shape[2], packs_keys(operands)),
        value_rows_(operands.in(2), operands.in(2).shape[2], packs_keys(operands)),
        packed_(features() * block_size) {
    if (operands.has_in(3)) mask_row_.emplace(operands.in(3), StagedShape{operands.in(3).shape[3]});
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
    multiply_tiles(key_count, round_up(count, lanes<float>), features(),
                   keys.from(first_key).matrix(), {packed_.data(), block_size, 1},
                   {scores, block_size});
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

/// What the scores are measured from. A fully masked row has no peak, and gets weights of 0.
HWY_INLINE Vec<float> origin_at(Vec<float> peak) {
  return hn::IfThenZeroElse(hn::Eq(peak, hn::Set(Tag<float>(), -infinity)), peak);
}

/// The softmax of a block's scores, which arrive a chunk of keys at a time.
struct RunningSoftmax {
  RunningSoftmax() { std::fill_n(peaks, block_size, -infinity); }

  /// Replaces each column of scores by exp(score - peak), with the peak so far.
  void exponentiate(float* scores, int64_t keys, int64_t queries) {
    const Tag<float> d;
    for (int64_t at = 0; at < queries; at += lanes<float>) {
      // From both ends, which halves the chain of dependent maxima.
      Vec<float> early = hn::Load(d, peaks + at), late = early;
      for (int64_t key = 0; 2 * key < keys; ++key) {
        early = hn::Max(early, hn::Load(d, scores + key * block_size + at));
        late = hn::Max(late, hn::Load(d, scores + (keys - 1 - key) * block_size + at));
      }
      const Vec<float> peak = hn::Max(early, late);
      const Vec<float> origin = origin_at(peak);
      const Vec<float> decay = vector_exp(hn::Sub(hn::Load(d, peaks + at), origin));
      Vec<float> sum = hn::Zero(d);
      for (float* score = scores + at; score < scores + keys * block_size; score += block_size) {
        const Vec<float> weight = vector_exp(hn::Sub(hn::Load(d, score), origin));
        hn::Store(weight, d, score);
        sum = hn::Add(sum, weight);
      }
      hn::Store(peak, d, peaks + at);
      hn::Store(decay, d, decays + at);
      hn::Store(hn::MulAdd(hn::Load(d, sums + at), decay, sum), d, sums + at);
    }
  }

  HWY_ALIGN float peaks[block_size];
  HWY_ALIGN float sums[block_size] = {};
  /// By how much the last chunk shrank the weights before it.
  HWY_ALIGN float decays[block_size] = {};
};

HWY_INLINE void scale_row(float* to, const float* from, int64_t width, float factor) {
  const Tag<float> d;
  for (int64_t j = 0; j < width; j += lanes<float>) {
    hn::StoreU(hn::Mul(hn::LoadU(d, from + j), hn::Set(d, factor)), d, to + j);
  }
}

/// Divides a query's weighted values by the sum of its weights, and saves its statistics.
HWY_INLINE void finish_query(float* out, float* statistics, const float* total, int64_t width,
                             float peak, float sum) {
  statistics[0] = peak == -infinity ? 0 : peak;
  statistics[1] = sum == 0 ? 0 : 1 / sum;
  scale_row(out, total, width, statistics[1]);
}

/// The forward pass for a few queries, whose time goes into reading the keys and values. It reads
/// them once and in the order of memory, so it takes interleaved heads together.
class FewQueries {
 public:
  FewQueries(const kernel::Attention& kernel, const Operands& operands, int64_t most_heads)
      : kernel_(kernel),
        operands_(operands),
        count_(operands.in(0).shape[2]),
        keys_(kernel.causal ? std::min(count_, operands.in(1).shape[2]) : operands.in(1).shape[2]),
        padded_keys_(round_up(keys_, lanes<float>)),
        query_rows_(operands.in(0), count_),
        key_rows_(operands.in(1), lanes<float>),
        value_rows_(operands.in(2), chunk),
        out_rows_(operands.out(0), count_),
        queries_(most_heads * count_ * key_rows_.width()),
        scores_(most_heads * count_ * padded_keys_),
        parts_(most_heads * count_ * value_rows_.width()),
        totals_(most_heads * count_ * value_rows_.width()) {}

  void attend(int64_t first_head, int64_t heads) const {
    const int64_t features = key_rows_.width();
    const int64_t width = value_rows_.width();
    for (int64_t head = 0; head < heads; ++head) {
      const Rows<const float> queries = query_rows_.load(first_head + head, 0, count_);
      for (int64_t i = 0; i < count_; ++i) {
        scale_row(&queries_[(head * count_ + i) * features], queries[i], features,
                  static_cast<float>(kernel_.scale));
      }
    }
    for (int64_t key = 0; key < keys_; key += lanes<float>) {
      const int64_t count = std::min<int64_t>(lanes<float>, keys_ - key);
      for (int64_t head = 0; head < heads; ++head) {
        const Rows<const float> keys = key_rows_.load(first_head + head, key, count);
        for (int64_t row = head * count_; row < (head + 1) * count_; ++row) {
          score(&scores_[row * padded_keys_ + key], &queries_[row * features], keys, count);
        }
      }
    }
    float* statistics = operands_.out(1).as<float>() + 2 * first_head * count_;
    for (int64_t row = 0; row < heads * count_; ++row) {
      exponentiate(&scores_[row * padded_keys_], statistics + 2 * row, first_head + row / count_,
                   row % count_);
    }
    std::fill_n(totals_.data(), heads * count_ * width, 0.0F);
    for (int64_t key = 0; key < keys_; key += keys_of_a_part) {
      add_part(first_head, heads, key, std::min(key + keys_of_a_part, keys_));
    }
    for (int64_t head = 0; head < heads; ++head) {
      const Rows<float> out = out_rows_.target(first_head + head, 0);
      for (int64_t i = 0, row = head * count_; i < count_; ++i, ++row) {
        finish_query(out[i], statistics + 2 * row, &totals_[row * width], width,
                     statistics[2 * row], statistics[2 * row + 1]);
      }
      out_rows_.store(first_head + head, 0, count_);
    }
  }

 private:
  static constexpr int64_t chunk = 16;
  /// Sums go in parts, since one long sum would drift.
  static constexpr int64_t keys_of_a_part = 64 * chunk;

  /// Adds the weighted values of the keys from `begin` to `end` to the totals.
  void add_part(int64_t first_head, int64_t heads, int64_t begin, int64_t end) const {
    const int64_t width = value_rows_.width();
    const int64_t size = heads * count_ * width;
    float* parts = parts_.data();
    float* totals = totals_.data();
    std::fill_n(parts, size, 0.0F);
    for (int64_t key = begin; key < end; key += chunk) {
      const int64_t count = std::min(chunk, end - key);
      for (int64_t head = 0; head < heads; ++head) {
        const Rows<const float> values = value_rows_.load(first_head + head, key, count);
        for (int64_t row = head * count_; row < (head + 1) * count_; ++row) {
          add_values(parts + row * width, &scores_[row * padded_keys_ + key], values, count);
        }
      }
    }
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) totals[i] += parts[i];
  }

  /// A vector of scores, of which those past `count` repeat the last.
  HWY_INLINE void score(float* scores, const float* query, Rows<const float> keys,
                        int64_t count) const {
    const Tag<float> d;
    Square<float> sums;
    SPOOL_UNROLL for (int i = 0; i < lanes<float>; ++i) {
      const float* key = keys[std::min<int64_t>(i, count - 1)];
      sums[i] = hn::Zero(d);
      for (int64_t j = 0; j < key_rows_.width(); j += lanes<float>) {
        sums[i] = hn::MulAdd(hn::Load(d, query + j), hn::LoadU(d, key + j), sums[i]);
      }
    }
    transpose_square<float>(sums);
    SPOOL_UNROLL for (int i = 1; i < lanes<float>; ++i) sums[0] = hn::Add(sums[0], sums[i]);
    hn::Store(sums[0], d, scores);
  }

  /// Masks a query's scores and replaces them by exp(score - peak). Gives the peak and the sum.
  void exponentiate(float* scores, float* peak_and_sum, int64_t head, int64_t query) const {
    const Tag<float> d;
    if (operands_.has_in(3)) {
      const Staged<float> masks(operands_.in(3), {keys_});
      const float* mask = masks.load(offset_of(operands_.in(3), head, query), keys_);
#pragma omp simd
      for (int64_t key = 0; key < keys_; ++key) scores[key] += mask[key];
    }
    std::fill(scores + (kernel_.causal ? std::min(query + 1, keys_) : keys_), scores + padded_keys_,
              -infinity);
    Vec<float> peak = hn::Set(d, -infinity);
    for (int64_t key = 0; key < padded_keys_; key += lanes<float>) {
      peak = hn::Max(peak, hn::Load(d, scores + key));
    }
    const Vec<float> origin = origin_at(hn::MaxOfLanes(d, peak));
    Vec<float> sum = hn::Zero(d);
    for (int64_t key = 0; key < padded_keys_;) {
      Vec<float> part = hn::Zero(d);
      for (const int64_t end = std::min(key + keys_of_a_part, padded_keys_); key < end;
           key += lanes<float>) {
        const Vec<float> weights = vector_exp(hn::Sub(hn::Load(d, scores + key), origin));
        hn::Store(weights, d, scores + key);
        part = hn::Add(part, weights);
      }
      sum = hn::Add(sum, part);
    }
    peak_and_sum[0] = hn::GetLane(origin);
    peak_and_sum[1] = hn::GetLane(hn::SumOfLanes(d, sum));
  }

  HWY_INLINE void add_values(float* total, const float* weights, Rows<const float> values,
                             int64_t count) const {
    int64_t j = 0;
    for (; j + 4 * lanes<float> <= value_rows_.width(); j += 4 * lanes<float>) {
      add_vectors<4>(total + j, weights, {values.data + j, values.stride}, count);
    }
    for (; j < value_rows_.width(); j += lanes<float>) {
      add_vectors<1>(total + j, weights, {values.data + j, values.stride}, count);
    }
  }

  template <int vectors>
  static HWY_INLINE void add_vectors(float* total, const float* weights, Rows<const float> values,
                                     int64_t count) {
    const Tag<float> d;
    Vec<float> sums[vectors];
    SPOOL_UNROLL for (auto& sum : sums) sum = hn::Zero(d);
    for (int64_t key = 0; key < count; ++key) {
      SPOOL_UNROLL for (int i = 0; i < vectors; ++i) {
        sums[i] = hn::MulAdd(hn::Set(d, weights[key]), hn::LoadU(d, values[key] + i * lanes<float>),
                             sums[i]);
      }
    }
    SPOOL_UNROLL for (int i = 0; i < vectors; ++i) {
      hn::Store(hn::Add(hn::Load(d, total + i * lanes<float>), sums[i]), d,
                total + i * lanes<float>);
    }
  }

  const kernel::Attention& kernel_;
  const Operands& operands_;
  /// Of the queries in a head.
  int64_t count_;
  int64_t keys_;
  int64_t padded_keys_;
  HeadRows query_rows_;
  HeadRows key_rows_;
  HeadRows value_rows_;
  HeadRows out_rows_;
  Scratch<float> queries_;
  Scratch<float> scores_;
  Scratch<float> parts_;
  Scratch<float> totals_;
};

/// What the backward pass needs to know of each query in a block.
struct QueryStatistics {
  QueryStatistics(const float* saved, int64_t count) : count(count) {
    for (int64_t i = 0; i < count; ++i) {
      peaks[i] = saved[2 * i];
      inverses[i] = saved[2 * i + 1];
    }
  }

  void expect_from_result(Rows<const float> out, Rows<const float> grads, int64_t width) {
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
    for (int64_t i = 0; i < count; i += lanes<float>) {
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
    for (int64_t i = 0; i < count; i += lanes<float>) {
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

  int64_t count;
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
  const Scratch<float> scores(forward_chunk * block_size);
  const Scratch<float> memory(block_size * width);
  const Rows<float> totals = {memory.data(), width};
  for (int64_t item = begin; item < end; ++item) {
    const int64_t head = item / blocks;
    block.move_to(head, item % blocks * block_size);
    RunningSoftmax softmax;
    for (int64_t key = 0; key < block.visible_keys; key += forward_chunk) {
      const int64_t count = std::min(forward_chunk, block.visible_keys - key);
      block.score(scores.data(), key, count);
      softmax.exponentiate(scores.data(), count, block.count);
      for (int64_t i = 0; key > 0 && i < block.count; ++i) {
        scale_row(totals[i], totals[i], width, softmax.decays[i]);
      }
      multiply_tiles(block.count, width, count, {scores.data(), 1, block_size},
                     block.values.from(key).matrix(), totals, key > 0);
    }
    const Rows<float> out = out_rows.target(head, block.first);
    float* statistics = operands.out(1).as<float>() + 2 * (head * queries + block.first);
    for (int64_t i = 0; i < block.count; ++i) {
      finish_query(out[i], statistics + 2 * i, totals[i], width, softmax.peaks[i], softmax.sums[i]);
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
  const HeadRows grad_query_rows(operands.out(0), block_size, true);
  const HeadRows grad_key_rows(operands.out(1), keys, packs_keys(operands));
  const HeadRows grad_value_rows(operands.out(2), keys, packs_keys(operands));
  const HeadRows grad_rows(operands.in(6), block_size, true);
  std::optional<HeadRows> out_rows;
  if (operands.has_in(4)) out_rows.emplace(operands.in(4), block_size);
  const int64_t chunk = out_rows ? std::min(backward_chunk, keys) : keys;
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
        statistics.expect_from_result(out_rows->load(head, first, block.count), grads, width);
      }

      for (int64_t key = 0; key < block.visible_keys; key += chunk) {
        const int64_t count = std::min(chunk, block.visible_keys - key);
        block.score(weights, key, count);
        multiply_tiles(count, round_up(block.count, lanes<float>), width,
                       block.values.from(key).matrix(), {packed_grads.data(), block_size, 1},
                       {grad_scores, block_size});
        if (!out_rows) statistics.expect_from_scores(weights, grad_scores, count);
        statistics.differentiate(weights, grad_scores, count, kernel.scale);
        multiply_tiles(count, width, block.count, {weights, block_size, 1}, grads.matrix(),
                       grad_values.from(key), true);
        multiply_tiles(count, features, block.count, {grad_scores, block_size, 1},
                       block.queries.matrix(), grad_keys.from(key), true);
        multiply_tiles(block.count, features, count, {grad_scores, 1, block_size},
                       block.keys.from(key).matrix(), grad_queries, key > 0);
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
  } else if (shape[2] <= kernel::Attention::few_queries) {
    const View& keys = operands.in(1);
    const int64_t together = keys.strides[1] < keys.strides[2]
                                 ? std::min<int64_t>(ceil_div(heads, available_threads()), 16)
                                 : 1;
    parallel_for(ceil_div(heads, together), grain_for(together * block_cost / 2),
                 [&](int64_t begin, int64_t end) {
                   const FewQueries few(kernel, operands, together);
                   for (int64_t head = begin * together; head < end * together; head += together) {
                     few.attend(head, std::min(together, heads - head));
                   }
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
