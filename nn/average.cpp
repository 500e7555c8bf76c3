#include <spool/nn/average.h>
#include <spool/nn/inventory.h>
#include <spool/nn/quantizable.h>
#include <spool/nn/state_reader.h>
#include <spool/ops/creation.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>
#include <utility>

namespace spool::nn {
namespace {

using namespace detail;

constexpr int64_t average_version = 1;
constexpr const char* average_version_key = "WeightAverage.version";
constexpr const char* updates_key = "num_updates";

std::string average_key(const std::string& key) { return "average." + key; }

DType average_dtype(const Tensor& x) { return is_half(x.dtype()) ? float32 : x.dtype(); }

Tensor copy_for(const Tensor& tensor, const Tensor& values) {
  Tensor copy = allocate_like(tensor, average_dtype(tensor));
  launch_copy("WeightAverage", copy, values);
  return copy;
}

}  // namespace

WeightAverage::WeightAverage(ModuleRef module, const WeightAverageOptions& options)
    : decay_(options.decay) {
  if (decay_ && !(*decay_ >= 0 && *decay_ <= 1)) {
    fail("WeightAverage: decay is {}, but it must be from 0 to 1", *decay_);
  }
  for (const Member& member : members_of(module)) {
    if (member.is_repeat || !member.is_saved) continue;
    slots_.push_back({member.key, member.tensor, member.is_parameter || options.use_buffers});
    known_quantization_ = std::max(known_quantization_, last_quantization(member.tensor));
  }
}

void WeightAverage::require_restored(const char* member) const {
  if (!originals_) return;
  fail("WeightAverage: {} was called while the module holds the averages; call restore first",
       member);
}

void WeightAverage::require_unquantized(const char* member) const {
  for (const Slot& slot : slots_) {
    if (last_quantization(slot.tensor) <= known_quantization_) continue;
    fail(
        "WeightAverage: {} was called after quantize replaced \"{}\"; quantize an nn::clone of the "
        "module, or make the average afterwards",
        member, slot.key);
  }
}

void WeightAverage::update() {
  const CalledOp called("WeightAverage");
  require_unquantized("update");
  require_restored("update");
  const NoGrad no_grad;
  const double share = decay_ ? 1 - *decay_ : 1 / static_cast<double>(updates_ + 1);
  for (auto& [key, tensor, is_averaged, average] : slots_) {
    // A lazy parameter's average starts when it has a shape.
    if (updates_ == 0 || !is_averaged || !is_differentiable(tensor.dtype()) ||
        shape_of(average) != shape_of(tensor)) {
      average = copy_for(tensor, tensor);
      continue;
    }
    // Another owner is a state dict, which must stay as it was.
    if (!is_sole_owner(average) || average.device() != tensor.device() ||
        average.dtype() != average_dtype(tensor)) {
      average = copy_for(tensor, average);
    }
    average.lerp_(tensor, share);
  }
  ++updates_;
}

TensorMap WeightAverage::weights() const {
  if (updates_ == 0) fail("WeightAverage: there is no average yet; call update first");
  TensorMap averages;
  for (const Slot& slot : slots_) averages.insert(slot.key, slot.average.detach());
  return averages;
}

void WeightAverage::apply() {
  const CalledOp called("WeightAverage");
  require_unquantized("apply");
  require_restored("apply");
  const TensorMap averages = weights();
  const NoGrad no_grad;
  std::vector<Tensor> originals;
  originals.reserve(slots_.size());
  for (const Slot& slot : slots_) {
    if (shape_of(slot.average) != shape_of(slot.tensor)) {
      fail("WeightAverage: \"{}\" has taken its shape since the last update; call update first",
           slot.key);
    }
    originals.push_back(slot.tensor.clone());
  }
  originals_ = std::move(originals);
  for (const Slot& slot : slots_) slot.tensor.copy_(averages.at(slot.key));
}

void WeightAverage::restore() {
  const CalledOp called("WeightAverage");
  if (!originals_) fail("WeightAverage: there is nothing to restore; call apply first");
  require_unquantized("restore");
  const NoGrad no_grad;
  for (size_t i = 0; i < slots_.size(); ++i) slots_[i].tensor.copy_((*originals_)[i]);
  originals_.reset();
}

TensorMap WeightAverage::state_dict() const {
  // A checkpoint would hold the averages in place of the weights that are being trained.
  require_restored("state_dict");
  constexpr TensorOptions on_cpu = {.device = Device::cpu()};
  TensorMap state;
  state.insert(average_version_key, tensor(average_version, on_cpu));
  state.insert(updates_key, tensor(updates_, on_cpu));
  if (updates_ == 0) return state;
  for (const Slot& slot : slots_) state.insert(average_key(slot.key), slot.average.detach());
  return state;
}

void WeightAverage::load_state_dict(const TensorMap& state) {
  require_restored("load_state_dict");
  StateReader reader(state, "average");
  reader.take_version(average_version_key, average_version);
  const int64_t updates = reader.take_count(updates_key);
  std::vector<Slot> slots = slots_;
  for (auto& [key, tensor, is_averaged, average] : slots) {
    average =
        updates == 0
            ? Tensor()
            : reader.take(average_key(key), shape_of(tensor), is_differentiable(tensor.dtype()))
                  .detach()
                  .clone();
  }
  reader.check_all_taken();
  slots_ = std::move(slots);
  updates_ = updates;
}

}  // namespace spool::nn
