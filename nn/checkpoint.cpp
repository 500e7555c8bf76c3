#include <spool/io/files.h>
#include <spool/io/fs/extensions.h>
#include <spool/nn/checkpoint.h>
#include <spool/nn/inventory.h>
#include <spool/ops/creation.h>
#include <spool/runtime/no_init.h>
#include <spool/runtime/unset.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/moved_from.h>

#include <set>

namespace spool::nn {
namespace {

using detail::fail;

constexpr const char* version_key = "spool.checkpoint";
constexpr const char* version = "1";
constexpr std::string_view parts_prefix = "checkpoint/";

/// Also the metadata key that marks the part as present, since it may have no tensors.
std::string prefix_of(const CheckpointPart& part) {
  return fmt::format("{}{}/", parts_prefix, part.name);
}

std::vector<CheckpointPart> with_default_generator(const char* op,
                                                   std::vector<CheckpointPart> parts) {
  parts.emplace_back("default_generator", default_generator());
  std::set<std::string> names;
  for (const CheckpointPart& part : parts) {
    if (!part.get && !part.set) detail::refuse_moved_from("CheckpointPart");
    if (part.name.find('/') != std::string::npos || !names.insert(part.name).second) {
      fail("{}: the part \"{}\" needs a name of its own, without a slash", op, part.name);
    }
  }
  return parts;
}

/// A deep copy of a part's state, for rollback.
class Snapshot {
 public:
  explicit Snapshot(const CheckpointPart& part) : part_(&part), state_(part.get()) {
    for (auto& [key, tensor] : state_) {
      if (detail::is_unset(tensor)) {
        unset_.push_back(tensor);
      } else {
        tensor = tensor.detach().clone();
      }
    }
  }

  void restore() const {
    part_->set(state_);
    for (const Tensor& tensor : unset_) detail::leave_unset(tensor);
  }

 private:
  const CheckpointPart* part_;
  TensorMap state_;
  /// Those that were made under NoInit, and had no values to copy.
  std::vector<Tensor> unset_;
};

}  // namespace

CheckpointPart::CheckpointPart(std::string part_name, ModuleRef module)
    : name(std::move(part_name)),
      get([module] { return state_dict(module); }),
      set([module](const TensorMap& state) { load_state_dict(module, state); }) {}

CheckpointPart::CheckpointPart(std::string part_name, Generator& generator)
    : name(std::move(part_name)),
      get([&generator] {
        return TensorMap{{"state", generator.get_state()}};
      }),
      set([&generator](const TensorMap& state) { generator.set_state(state.at("state")); }) {}

CheckpointPart::CheckpointPart(std::string part_name, int64_t& counter)
    : name(std::move(part_name)),
      get([&counter] {
        return TensorMap{{"value", full({}, counter, {.device = Device::cpu()})}};
      }),
      set([&counter](const TensorMap& state) { counter = state.at("value").item<int64_t>(); }) {}

void save_checkpoint(const std::string& path, ModuleRef model,
                     const std::vector<CheckpointPart>& parts) {
  detail::io::check_extension(path, {".safetensors"}, "save a checkpoint as .safetensors");
  TensorMap file = state_dict(model);
  file.metadata()[version_key] = version;
  for (const CheckpointPart& part : with_default_generator("save_checkpoint", parts)) {
    const std::string prefix = prefix_of(part);
    const TensorMap state = part.get();
    file.metadata()[prefix] = "";
    for (const auto& [key, tensor] : state) file.insert(prefix + key, tensor);
    for (const auto& [key, text] : state.metadata()) file.metadata()[prefix + key] = text;
  }
  save(path, file);
}

IncompatibleKeys load_checkpoint(const std::string& path, ModuleRef model,
                                 const std::vector<CheckpointPart>& parts,
                                 const LoadOptions& options) {
  const TensorMap file = load(path);
  const auto found = file.metadata().find(version_key);
  if (found == file.metadata().end()) {
    fail(
        "load_checkpoint: {} is no checkpoint; for weights alone use "
        "load_state_dict(model, load(path))",
        path);
  }
  if (found->second != version) {
    fail("load_checkpoint: {} has version {}, and this spool reads version {}", path, found->second,
         version);
  }
  const std::vector<CheckpointPart> all = with_default_generator("load_checkpoint", parts);
  for (const CheckpointPart& part : all) {
    if (!file.metadata().contains(prefix_of(part))) {
      fail("load_checkpoint: {} has no part named \"{}\"", path, part.name);
    }
  }
  TensorMap weights;
  for (const auto& [key, tensor] : file) {
    if (!key.starts_with(parts_prefix)) weights.insert(key, tensor);
  }

  // An optimiser checks its state against the shapes of its parameters.
  const auto placeholders = detail::shape_lazy_parameters(model, weights, options);
  // Each load is atomic by itself, so only those before a failure need undoing.
  std::vector<Snapshot> before;
  try {
    for (const CheckpointPart& part : all) {
      Snapshot old(part);
      part.set(file.under(prefix_of(part)));
      before.push_back(std::move(old));
    }
    return load_state_dict(model, weights, options);
  } catch (...) {
    for (size_t i = before.size(); i-- > 0;) before[i].restore();
    detail::replace_leaves(placeholders);
    throw;
  }
}

}  // namespace spool::nn
