#pragma once

#include <spool/nn/visitor.h>
#include <spool/tensor/moved_from.h>

#include <memory>

namespace spool::distributed {

struct DataParallelOptions {
  /// Gradients are sent in buckets, each as soon as it holds this many MiB.
  double bucket_cap_mb = 1;
  /// Whether each `backward` ends by giving every rank the buffers of rank 0.
  bool broadcast_buffers = true;
};

/// Keeps the ranks' copies of a module equal while each trains on its shard of a batch. It borrows
/// the module. While it lives, a plain `loss.backward()` that reaches a parameter is an Error,
/// since the copies would diverge, and so is a `backward` that finds that they have. The
/// constructor and both passes are collectives.
class DataParallel {
 public:
  /// Gives every rank the parameters and buffers of rank 0.
  template <nn::Module M>
  explicit DataParallel(M& module, const DataParallelOptions& options = {})
      : DataParallel(options, module) {}
  DataParallel(DataParallel&&) noexcept;
  DataParallel& operator=(DataParallel&&) noexcept;
  ~DataParallel();

  /// Takes the mean `loss` of this rank's `samples`, and does what `backward` on the mean loss of
  /// all ranks' samples would do in one process. It returns that mean. With 0 samples, `loss` is
  /// ignored and may be undefined. A leaf outside the module that all ranks share is treated as a
  /// parameter, and an input gets this rank's part.
  double backward(const Tensor& loss, double samples, const BackwardOptions& options = {});
  /// The same, but sends nothing: each `grad()` stays this rank's own until the next `backward`,
  /// and an optimiser refuses to step meanwhile.
  double accumulate(const Tensor& loss, double samples, const BackwardOptions& options = {});
  /// Takes out of each `grad()` what `accumulate` has added since the last `backward`.
  void zero_grad();

 private:
  DataParallel(const DataParallelOptions& options, nn::ModuleRef module);

  struct State;
  detail::CheckedPointer<std::unique_ptr<State>> state_;
};

}  // namespace spool::distributed
