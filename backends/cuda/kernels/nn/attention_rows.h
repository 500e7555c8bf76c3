#pragma once

// The step of kernel::BlockAttention between its products: a thread group turns a row of products
// into weights, and in the backward pass their gradients into those of the scores. It reads the row
// twice, the second time mostly from the cache.

#include <spool/backends/cuda/kernels/indexer.h>
#include <spool/backends/cuda/kernels/lines.h>
#include <spool/backends/math/philox.h>

#include <cmath>

namespace spool::detail::gpu {

/// The keys that a lane takes at a time: 16 bytes of float32 scores, and one block of Philox.
inline constexpr int keys_per_pack = 4;

/// float16 weights are stored this much larger, since those of a long row would be subnormal.
template <class S>
inline constexpr float weight_gain = std::is_same_v<S, Float16> ? 0x1p14F : 1;

struct DropoutStream {
  uint64_t seed;
  uint64_t first_block;
  uint64_t threshold;
};

/// Bit `i` says whether element `first + i` of the draw is kept, for a pack of them.
SPOOL_DEVICE_CALL unsigned kept_weights(DropoutStream stream, uint64_t first) {
  const auto skipped = static_cast<unsigned>(first % 4);
  unsigned bits = 0;
  SPOOL_ROLLED
  for (unsigned at = 0; at < skipped + keys_per_pack; at += 4) {
    const philox::Block block =
        philox::block_at(stream.seed, stream.first_block + (first + at) / 4);
    SPOOL_UNROLL
    for (int i = 0; i < 4; ++i) bits |= unsigned{block.words[i] < stream.threshold} << (at + i);
  }
  return bits >> skipped;
}

/// The sums over part of a row, measured from its highest score so far.
template <class T>
struct RunningWeights {
  T peak;
  /// Of exp(score - peak).
  T sum;
  /// Of that times the weight's gradient.
  T grad_sum;

  /// A fully masked row has no peak, and gets weights of 0.
  SPOOL_DEVICE T origin() const { return peak == -math::infinity<T> ? 0 : peak; }

  SPOOL_DEVICE void raise_to(T score) {
    if (!(score > peak)) return;
    const T decay = std::exp(peak - score);
    *this = {score, sum * decay, grad_sum * decay};
  }

  SPOOL_DEVICE static RunningWeights merge(RunningWeights a, RunningWeights b) {
    a.raise_to(b.peak);
    b.raise_to(a.peak);
    return {a.peak, a.sum + b.sum, a.grad_sum + b.grad_sum};
  }
};

/// Which rows of the queries a block has, and how its matrices of scores lie.
struct ScoreBlock {
  int64_t first_run;
  int64_t first_row;
  /// Of each run.
  Divider rows;
  /// Those that its last row sees.
  int64_t keys;
  /// From row to row, in whole packs.
  int64_t pitch;
};

/// The operands are stored as S, and the scores computed as T. Where those are the same, `weights`
/// may be `products`, and `grad_scores` may be `grad_weights`.
template <class S, bool Backward, class T = Widened<S>>
struct AttentionRows {
  enum Operand : uint8_t { mask_at, grad_mask_at, draw_row_at, operand_count };

  /// From a row's number among all the queries.
  Indexer<operand_count> offsets;
  int64_t run_length;
  int64_t key_count;
  bool causal;
  Divider rows_per_position;
  T scale;

  AnyArray mask = {};
  int64_t mask_step = 0;
  const int64_t* draw_rows = nullptr;
  DropoutStream dropout = {};

  ScoreBlock block = {};
  T* products = nullptr;
  S* weights = nullptr;
  T* grad_weights = nullptr;
  S* grad_scores = nullptr;
  const T* unit = nullptr;
  /// For the mask's gradient: the row of that to which each row belongs. With this, `grad_weights`
  /// is replaced by the scores' gradient in full precision.
  int64_t* mask_rows = nullptr;

  SPOOL_DEVICE void operator()(int64_t index, const ThreadGroup& group) const {
    const Row row = row_at(index);
    const RunningWeights<T> total = sum_row(row, group);
    const T inverse = total.sum == 0 ? 0 : 1 / total.sum;
    const T mean_grad = total.grad_sum * inverse;
    const T per_unit = unit != nullptr ? 1 / *unit : 1;
    if (Backward && mask_rows != nullptr && group.is_leader())
      mask_rows[index] = row.offsets[grad_mask_at] / key_count;
    for (const int lane : group.lanes()) {
      visit<true>(row, lane, group.size(), block.keys, [&](int64_t key, const Keys& keys) {
        Pack<S, keys_per_pack> kept;
        Pack<S, keys_per_pack> narrow_grads;
        Values grads;
        SPOOL_UNROLL
        for (int i = 0; i < keys_per_pack; ++i) {
          const T weight = std::exp(keys.scores[i] - total.origin()) * inverse;
          kept[i] = convert<S>(keys.is_kept(i) ? weight * weight_gain<S> : 0);
          grads[i] = weight * (keys.grad(i) - mean_grad);
          narrow_grads[i] = convert<S>(grads[i] * per_unit);
        }
        const auto store = [&]<class U>(U* matrix, const Pack<U, keys_per_pack>& pack) {
          store_aligned(matrix + row.start + key, pack);
        };
        store(weights, kept);
        if (Backward) store(grad_scores, narrow_grads);
        if (Backward && !std::is_same_v<S, T> && mask_rows != nullptr) store(grad_weights, grads);
      });
    }
  }

 private:
  using Values = Pack<T, keys_per_pack>;

  struct Row {
    /// In the block's matrices.
    int64_t start;
    /// How many it sees.
    int64_t keys;
    Offsets<operand_count> offsets;
    int64_t first_draw;
  };

  struct Keys {
    Values scores;
    Values grads;
    /// A bit for each key that is in sight and not dropped.
    unsigned kept;

    SPOOL_DEVICE bool is_kept(int i) const { return (kept >> i & 1) != 0; }
    SPOOL_DEVICE T grad(int i) const { return is_kept(i) ? grads[i] : 0; }
  };

  SPOOL_DEVICE Row row_at(int64_t index) const {
    const Divider::Result place = block.rows(index);
    const int64_t row = block.first_row + place.remainder;
    const int64_t seen = rows_per_position(row).quotient + 1;
    const auto at = offsets((block.first_run + place.quotient) * run_length + row);
    return {index * block.pitch, causal && seen < block.keys ? seen : block.keys, at,
            draw_rows != nullptr ? draw_rows[at[draw_row_at]] * key_count : 0};
  }

  SPOOL_DEVICE Values mask_terms(int64_t offset, int count) const {
    const auto load = [&]<class M>() {
      return load_pack<keys_per_pack>(mask.as<M>() + offset, mask_step, count);
    };
    if (mask.size == sizeof(T)) return load.template operator()<T>();
    if (mask.is_floating) return convert_pack<T>(load.template operator()<S>());
    const auto allowed = load.template operator()<uint8_t>();
    Values terms;
    SPOOL_UNROLL
    for (int i = 0; i < keys_per_pack; ++i) terms[i] = allowed[i] != 0 ? 0 : -math::infinity<T>;
    return terms;
  }

  /// Calls `use(first_key, keys)` for a lane's packs below `end`. A key out of sight scores -inf.
  template <bool Drops, class Use>
  SPOOL_DEVICE void visit(const Row& row, int lane, int lanes, int64_t end, const Use& use) const {
    const auto load = [&](int64_t pack) {
      const int64_t key = pack * keys_per_pack;
      const auto from = [&](const T* matrix) {
        return key < row.keys ? load_aligned<Values>(matrix + row.start + key) : Values{};
      };
      return Keys{from(products), Backward ? from(grad_weights) : Values{}, 0};
    };
    const auto finish = [&](int64_t pack, Keys keys) {
      const int64_t key = pack * keys_per_pack;
      const int count = pack_count<keys_per_pack>(row.keys - key);
      const Values terms = mask.data != nullptr
                               ? mask_terms(row.offsets[mask_at] + key * mask_step, count)
                               : Values{};
      SPOOL_UNROLL
      for (int i = 0; i < keys_per_pack; ++i) {
        keys.scores[i] = i < count ? keys.scores[i] * scale + terms[i] : -math::infinity<T>;
      }
      keys.kept = (1U << count) - 1;
      if (Drops && draw_rows != nullptr && count > 0) {
        keys.kept &= kept_weights(dropout, row.first_draw + key);
      }
      use(key, keys);
    };
    walk<2>({lane, divide_up(end, keys_per_pack), lanes}, load, finish);
  }

  SPOOL_DEVICE RunningWeights<T> sum_row(const Row& row, const ThreadGroup& group) const {
    PerLane<RunningWeights<T>> parts;
    for (const int lane : group.lanes()) {
      RunningWeights<T> part = {-math::infinity<T>, 0, 0};
      visit<Backward>(row, lane, group.size(), row.keys, [&](int64_t, const Keys& keys) {
        T highest = part.peak;
        SPOOL_UNROLL
        for (int i = 0; i < keys_per_pack; ++i) {
          highest = keys.scores[i] > highest ? keys.scores[i] : highest;
        }
        part.raise_to(highest);
        SPOOL_UNROLL
        for (int i = 0; i < keys_per_pack; ++i) {
          const T weight = std::exp(keys.scores[i] - part.origin());
          part.sum += weight;
          if (Backward) part.grad_sum += weight * keys.grad(i);
        }
      });
      parts[lane] = part;
    }
    return group.combine(parts, [](auto a, auto b) { return RunningWeights<T>::merge(a, b); });
  }
};

}  // namespace spool::detail::gpu
