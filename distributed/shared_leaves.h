#pragma once

// Leaves that a loss depends on, but that are not parameters of the module.
//
// An input belongs to one rank, and keeps that rank's gradient. A shared value, such as a learned
// temperature, needs the sum over the ranks. A leaf is shared if every rank has one with the same
// values, unless it has an axis of samples on every rank, as a batch of zeros has. Values
// alone cannot decide every case, so a leaf that was taken for an input is an error once it turns
// out to be trained: an optimiser has it, or it is written between passes.

#include <spool/distributed/held_gradients.h>
#include <spool/distributed/job.h>

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

namespace spool::detail {

class SharedLeaves {
 public:
  /// Finds this rank's leaves outside the module, and returns how many there are.
  size_t find_outside(const Tensor& loss, double samples);
  /// Those of them that are shared, in one order on all ranks. `max_count` is the highest count of
  /// any rank. It throws on all ranks if a leaf is being trained and is not the same on all.
  std::vector<Tensor> match(const char* op, const Collective& collective, size_t max_count);

  /// Notes that the shared leaves' gradients are now the sums over the ranks.
  void note_summed_gradients();
  /// Whether `x` is such a sum, from any DataParallel, which must not be summed again.
  static bool is_summed_gradient(const Tensor& x);

 private:
  /// What a rank sends about one leaf.
  struct LeafInfo {
    /// A hash of its values and of its index in an optimiser, which distinguishes leaves that start
    /// equal. It is 0 in the padding of a rank that has fewer.
    uint64_t fingerprint = 0;
    int64_t numel = 0;
    bool has_sample_axis = false;
    /// An optimiser has it, or it was shared in an earlier pass.
    bool is_trained = false;
    bool is_used = false;
    /// Its values are not those that it had in its first pass.
    bool was_written = false;
    /// In its first pass, every rank had a leaf with its values.
    bool began_on_all = false;
  };
  struct FirstPass {
    uint64_t fingerprint;
    bool is_on_all = false;
  };

  /// Valid from `find_outside` until `match`. The pointers are weak, so an input is freed as usual.
  std::vector<std::weak_ptr<GradSlot>> outside_;
  std::vector<LeafInfo> infos_;
  /// Those found to be shared so far. A rank whose shard is empty has no graph to find them in.
  std::vector<std::weak_ptr<GradSlot>> known_;
  std::map<std::weak_ptr<GradSlot>, FirstPass, std::owner_less<>> first_passes_;
};

}  // namespace spool::detail
