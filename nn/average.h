#pragma once

#include <spool/io/tensor_map.h>
#include <spool/nn/visitor.h>

#include <optional>
#include <string>
#include <vector>

namespace spool::nn {

struct WeightAverageOptions {
  /// How much of the average each update keeps. With `none`, all updates count equally.
  std::optional<double> decay = 0.999;
  /// Averages the floating buffers too. Otherwise it keeps those of the last update.
  bool use_buffers = false;
};

/// A moving average of a module's weights, in float32 where they are halves. It holds the module's
/// tensors, so it follows them through `to` and `load_state_dict`, but not `quantize`.
class WeightAverage {
 public:
  explicit WeightAverage(ModuleRef module, const WeightAverageOptions& options = {});

  /// Takes in the module's values, as after a step of the optimiser. The first update copies them.
  void update();
  int64_t num_updates() const { return updates_; }
  /// The averages under the module's keys, to save or to load into another module.
  TensorMap weights() const;

  /// Puts the averages in the module, and keeps its own values for `restore`.
  void apply();
  /// Gives the module back the values that it had before `apply`.
  void restore();

  /// The averages and the number of updates, for a checkpoint. Later updates leave it as it is.
  TensorMap state_dict() const;
  /// Continues from such a state. If it throws, nothing has changed.
  void load_state_dict(const TensorMap& state);

 private:
  struct Slot {
    std::string key;
    Tensor tensor;
    bool is_averaged;
    Tensor average = {};
  };

  void require_restored(const char* member) const;
  void require_unquantized(const char* member) const;

  std::optional<double> decay_;
  std::vector<Slot> slots_;
  int64_t updates_ = 0;
  /// The last call of `quantize` that had replaced one of the tensors when this was made.
  int64_t known_quantization_ = 0;
  /// The module's own values, while the averages are in it.
  std::optional<std::vector<Tensor>> originals_;
};

}  // namespace spool::nn
