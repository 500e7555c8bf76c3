#pragma once

// Equal gradients keep the ranks' weights equal only if every rank does the same with them. Each
// `backward` therefore compares a fingerprint of the weights. The last step has no `backward` after
// it, so its result is compared as the program ends.

#include <spool/distributed/job.h>
#include <spool/nn/inventory.h>

#include <cstdint>
#include <string>
#include <vector>

namespace spool::detail {

class WeightCheck {
 public:
  WeightCheck() = default;
  WeightCheck(const WeightCheck&) = delete;
  WeightCheck& operator=(const WeightCheck&) = delete;
  ~WeightCheck();

  /// Called after the handshake in DataParallel's constructor.
  void start();
  /// The joint fingerprint of `parameters`.
  uint64_t measure(const std::vector<Member>& parameters);
  /// Called when the ranks' fingerprints differ. Returns the parameters that differ by rounding
  /// alone, as between a CPU and a GPU. It throws on all ranks if one differs by more.
  std::vector<Tensor> find_drift(const char* op, const Collective& collective);

 private:
  struct Measured {
    Member member;
    const Storage* storage;
    uint64_t version;
    uint64_t fingerprint;

    bool is_current() const;
    bool changed_only_by_step() const;
  };

  uint64_t number_ = 0;
  std::vector<Measured> measured_;
  /// Once the ranks have differed, by rounding or with an error, the check at exit is skipped.
  bool have_differed_ = false;
};

}  // namespace spool::detail
