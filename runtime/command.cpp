#include <spool/runtime/command.h>
#include <spool/runtime/launch.h>

#include <cstring>

namespace spool::detail {

Command::Command(const Family& family, const void* kernel, Device device, const Operands& operands)
    : family_(&family),
      op_(operands.op),
      origin_(current_origin(operands.op)),
      device_(device),
      output_count_(operands.output_count),
      cost_(family.cost(kernel, operands)) {
  std::memcpy(kernel_, kernel, family.kernel_size);
  arguments_.reserve(operands.output_count + operands.input_count);
  const auto add = [&](const View* view) -> Argument& {
    if (view == nullptr) return arguments_.emplace_back();
    arguments_.push_back({*view, static_cast<const TensorImpl*>(view)->storage.get()});
    return arguments_.back();
  };
  const UpdatedOutputs updated = family.updates(kernel);
  for (size_t i = 0; i < operands.output_count; ++i) {
    Argument& output = add(operands.outputs[i]);
    if (output.storage == nullptr) continue;
    const int64_t bytes = output.view.numel * element_size(output.view.dtype);
    output.is_read = updated.contains(i);
    output.access =
        !output.is_read && bytes == output.storage->size() ? Access::replace : Access::update;
  }
  for (size_t i = 0; i < operands.input_count; ++i) add(operands.inputs[i]);
}

void Command::run() const {
  // Only a list kernel has more than a few operands.
  const View* few[max_operands];
  std::vector<const View*> many(arguments_.size() > max_operands ? arguments_.size() : 0);
  const View** views = many.empty() ? few : many.data();
  for (size_t i = 0; i < arguments_.size(); ++i) {
    views[i] = arguments_[i].storage != nullptr ? &arguments_[i].view : nullptr;
  }
  run_profiled(
      label, op_, device_, *family_, kernel_,
      {origin_.op, views, output_count_, views + output_count_, arguments_.size() - output_count_});
}

}  // namespace spool::detail
