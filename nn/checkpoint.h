#pragma once

// Saving a run so that it resumes exactly. For a model alone, use `save(path, state_dict(net))`.

#include <spool/nn/module.h>
#include <spool/ops/random/random.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace spool::nn {

/// A named piece of a run's state. It borrows that piece.
struct CheckpointPart {
  /// An optimiser, a schedule, a loader, or anything else with these two members.
  template <class T>
  requires requires(T& part, const TensorMap& state) { part.load_state_dict(part.state_dict()); }
  CheckpointPart(std::string part_name, T& part)
      : name(std::move(part_name)),
        get([&part] { return part.state_dict(); }),
        set([&part](const TensorMap& state) { part.load_state_dict(state); }) {}
  /// A further module.
  CheckpointPart(std::string part_name, ModuleRef module);
  CheckpointPart(std::string part_name, Generator& generator);
  /// A counter, such as the step.
  CheckpointPart(std::string part_name, int64_t& counter);

  std::string name;
  std::function<TensorMap()> get;
  std::function<void(const TensorMap&)> set;
};

/// Writes one safetensors file with the model under its own keys, and with the default generator
/// and `parts` under "checkpoint/name/...".
void save_checkpoint(const std::string& path, ModuleRef model,
                     const std::vector<CheckpointPart>& parts = {});

/// Restores the model, the default generator and `parts`; other parts in the file are ignored.
/// `options` are for the model's keys. If it throws, nothing has changed.
IncompatibleKeys load_checkpoint(const std::string& path, ModuleRef model,
                                 const std::vector<CheckpointPart>& parts = {},
                                 const LoadOptions& options = {});

}  // namespace spool::nn
