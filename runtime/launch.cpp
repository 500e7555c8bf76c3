#include <spool/backends/cpu/backend.h>
#include <spool/backends/kernels/complex.h>
#include <spool/backends/kernels/elementwise.h>
#include <spool/backends/math/formulas.h>
#include <spool/runtime/async/engine.h>
#include <spool/runtime/fusion/fusion.h>
#include <spool/runtime/fusion/latest_read.h>
#include <spool/runtime/launch.h>
#include <spool/runtime/launch_list.h>
#include <spool/runtime/no_init.h>
#include <spool/runtime/stages.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/make.h>
#include <spool/tensor/real_view.h>

#include <algorithm>
#include <vector>

namespace spool::detail {
namespace {

/// So little memory is no reason to run pending ops.
constexpr int64_t negligible_bytes = 4096;

[[gnu::noinline]] Ref<Storage> allocated_storage(int64_t bytes, Device device) {
  if (bytes > negligible_bytes) fusion::release_extra_memory();
  return Storage::from(backend_for(device).allocator(), bytes);
}

[[gnu::always_inline]] inline Ref<Storage> storage_for(int64_t bytes, Device device) {
  return device.is_cpu() && bytes <= negligible_bytes ? Storage::on_host(bytes)
                                                      : allocated_storage(bytes, device);
}

[[noreturn]] void refuse_devices(const char* op, Device first, Device second) {
  fail("{}: the operands are on {} and {}; move one with to(device)", op, first, second);
}

void check_writable(const char* op, const TensorImpl& output) {
  if (output.storage->is_read_only()) {
    fail("{}: the target borrows read-only memory; write to a clone() of it", op);
  }
  if (!output.contiguous && overlaps_itself(output.shape, output.strides)) {
    fail(
        "{}: the target, of shape {} and strides {}, is a broadcast or overlapping view whose "
        "elements share memory; write to a clone() of it",
        op, output.shape, output.strides);
  }
}

bool needs_copy(const TensorImpl& input, const TensorImpl& output, Aliasing aliasing) {
  if (input.storage.get() != output.storage.get() && !input.storage->is_borrowed() &&
      !output.storage->is_borrowed()) {
    return false;
  }
  if (aliasing == Aliasing::exact && input.data == output.data && input.dtype == output.dtype &&
      (&input == &output || same_layout(input, output))) {
    return false;
  }
  if (input.numel == 0 || output.numel == 0) return false;
  const auto [input_begin, input_end] = addresses_of(input);
  const auto [output_begin, output_end] = addresses_of(output);
  return input_begin < output_end && output_begin < input_end;
}

[[gnu::noinline]] Tensor dense_copy(const char* op, const Tensor& source) {
  Tensor copy = allocate_like(source, source.dtype());
  launch_copy(op, copy, source);
  return copy;
}

const TensorImpl& impl_behind(const View* view) { return static_cast<const TensorImpl&>(*view); }

[[gnu::noinline]] void run_through_stages(const Family& family, const void* kernel, Device device,
                                          const Operands& operands) {
  submit(Command(family, kernel, device, operands));
}

[[gnu::always_inline]] inline void start_kernel(const Family& family, const void* kernel,
                                                Device device, const Operands& operands) {
  for (size_t k = 0; k < operands.output_count; ++k) {
    if (operands.has_out(k))
      impl_behind(operands.outputs[k]).storage->bump_version(called_op_or(operands.op));
  }
  Backend& backend = device.is_cpu() ? cpu::backend() : backend_for(device);
  if (any_stage_is_active()) [[unlikely]] {
    run_through_stages(family, kernel, device, operands);
  } else if (device.is_cpu()) {
    family.on_cpu(kernel, operands);
  } else {
    // A GPU reports bad values at a later wait, when the op that the user called has returned.
    Operands named = operands;
    named.op = called_op_or(operands.op);
    backend.run(family, kernel, named);
  }
}

/// Runs the pending work that must come before a launch, and points `views` to the real addresses,
/// which are in `handles` where they differ. The outputs come first.
void prepare_operands(const char* op, UpdatedOutputs updated, const View** views,
                      size_t output_count, size_t count, std::vector<Tensor>& handles) {
  // The inputs go first, so that an output which is also one is not taken for replaced.
  for (size_t i = count; i-- > 0;) {
    if (views[i] == nullptr) continue;
    const TensorImpl& impl = impl_behind(views[i]);
    Storage& storage = *impl.storage;
    if (storage.is_plain()) continue;
    if (i >= output_count) {
      fusion::prepare_to_read(op, storage);
    } else {
      const bool is_whole = impl.numel * element_size(impl.dtype) == storage.size();
      fusion::prepare_to_write(op, storage, is_whole && !updated.contains(i));
    }
    if (!storage.has(Storage::lazy)) continue;
    TensorImpl& handle = known_impl(handles.emplace_back(blank_tensor()));
    static_cast<View&>(handle) = located(impl);
    handle.storage = impl.storage;
    views[i] = &handle;
  }
}

void transfer(const char* op, const Tensor& target, const Tensor& source) {
  if (target.numel() == 0 || (skips_init && skip_init(target, {source}))) return;
  const View* views[] = {&impl_of(target), &impl_of(source)};
  std::vector<Tensor> handles;
  prepare_operands(op, no_outputs, views, 1, 2, handles);
  const Device gpu = target.device().is_cpu() ? source.device() : target.device();
  const kernel::Transfer kernel;
  start_kernel(family_of<kernel::Transfer>, &kernel, gpu, {op, views, 1, views + 1, 1});
}

View wait_on_host(const Tensor& x, Access access) {
  const TensorImpl& impl = impl_of(x);
  Storage& storage = *impl.storage;
  if (!storage.is_plain()) {
    const char* op = called_op_or("read");
    access == Access::read ? fusion::prepare_to_read(op, storage)
                           : fusion::prepare_to_write(op, storage, false);
  }
  View view = located(impl);
  if (any_stage_is_active()) engine::wait_for_access(view, storage, access);
  if (!view.device.is_cpu()) backend_for(view.device).wait();
  return view;
}

}  // namespace

View located(const TensorImpl& x) {
  View view = x;
  if (x.storage->has(Storage::lazy)) view.data = x.storage->data() + (x.data - x.storage->origin());
  return view;
}

std::pair<intptr_t, intptr_t> addresses_of(const View& view) {
  const OffsetRange reach = offset_range_of(view.shape, view.strides);
  const auto origin = reinterpret_cast<intptr_t>(view.data);
  const int64_t size = element_size(view.dtype);
  return {origin + reach.lowest * size, origin + (reach.highest + 1) * size};
}

Tensor allocate(const char* op, const Shape& shape, DType dtype, Device device) {
  const int64_t numel = checked_numel(op, shape);
  Tensor result = blank_tensor();
  TensorImpl& impl = known_impl(result);
  impl.storage = storage_for(numel * element_size(dtype), device);
  impl.data = impl.storage->data();
  impl.shape = shape;
  impl.strides = contiguous_strides(shape);
  impl.numel = numel;
  impl.device = device;
  impl.dtype = dtype;
  impl.contiguous = true;
  return result;
}

Tensor allocate_strided(const char* op, const Shape& shape, const Shape& strides, DType dtype,
                        Device device) {
  if (checked_numel(op, shape) == 0) return allocate(op, shape, dtype, device);
  const OffsetRange reach = offset_range_of(shape, strides);
  const int64_t bytes = (reach.highest - reach.lowest + 1) * element_size(dtype);
  return tensor_over(storage_for(bytes, device), {shape, strides, -reach.lowest}, dtype, device);
}

Tensor allocate_like(const Tensor& like, DType dtype) {
  const TensorImpl& model = impl_of(like);
  Tensor result = blank_tensor();
  TensorImpl& impl = known_impl(result);
  static_cast<View&>(impl) = model;
  if (!model.contiguous) {
    impl.strides = dense_strides_like(model.shape, model.strides);
    finish_layout(impl);
  }
  impl.storage = storage_for(model.numel * element_size(dtype), model.device);
  impl.data = impl.storage->data();
  impl.dtype = dtype;
  return result;
}

Tensor allocate_lazily(const Shape& shape, const Shape& strides, DType dtype, Device device) {
  fusion::run_latest_read();
  const int64_t bytes = checked_numel("allocate", shape) * element_size(dtype);
  return tensor_over(Storage::make_lazy(backend_for(device).allocator(), bytes), {shape, strides},
                     dtype, device);
}

namespace {

/// The launch of any operands, with every check.
[[gnu::noinline]] void launch_checked(const char* op, const Family& family, const void* kernel,
                                      const TensorList& outputs, const TensorList& inputs) {
  const size_t output_count = outputs.size();
  const size_t count = output_count + inputs.size();
  if (count > max_operands) {
    fail("{}: a kernel takes at most {} operands; split the work", op, max_operands);
  }
  const View* views[max_operands];
  const View* first = nullptr;
  bool has_work = false;
  for (size_t i = 0; i < count; ++i) {
    const Tensor& operand = i < output_count ? outputs[i] : inputs[i - output_count];
    views[i] = nullptr;
    if (!operand.defined()) continue;
    const TensorImpl& impl = impl_of(operand);
    views[i] = &impl;
    if (first == nullptr) first = &impl;
    if (impl.device != first->device) refuse_devices(op, first->device, impl.device);
    if (i < output_count) {
      check_writable(op, impl);
      has_work |= impl.numel != 0;
    }
  }
  if (!has_work) return;
  if (skips_init &&
      (&family == &family_of<kernel::Map> || &family == &family_of<kernel::ComplexMap> ||
       &family == &family_of<kernel::Copy>)&&skip_init(outputs[0], inputs)) {
    return;
  }

  const Operands operands = {op, views, output_count, views + output_count, inputs.size()};
  if (fusion::try_fuse(family, kernel, operands)) return;
  const Device device = first->device;
  std::vector<Tensor> copies;
  prepare_operands(op, family.updates(kernel), views, output_count, count, copies);
  for (size_t i = output_count; i < count; ++i) {
    for (size_t k = 0; k < output_count && views[i] != nullptr; ++k) {
      if (views[k] == nullptr ||
          !needs_copy(impl_behind(views[i]), impl_behind(views[k]), family.aliasing))
        continue;
      views[i] = &impl_of(copies.emplace_back(dense_copy(op, inputs[i - output_count])));
    }
  }
  start_kernel(family, kernel, device, operands);
}

/// Whether one of the first `output_count` views shares memory with any other view.
bool some_output_overlaps(const std::vector<const View*>& views, size_t output_count) {
  struct Range {
    intptr_t begin;
    intptr_t end;
    bool is_output;
  };
  std::vector<Range> ranges;
  ranges.reserve(views.size());
  for (size_t i = 0; i < views.size(); ++i) {
    if (views[i] == nullptr || views[i]->numel == 0) continue;
    const auto [begin, end] = addresses_of(*views[i]);
    ranges.push_back({begin, end, i < output_count});
  }
  std::ranges::sort(ranges, {}, &Range::begin);
  intptr_t end_of_all = INTPTR_MIN;
  intptr_t end_of_outputs = INTPTR_MIN;
  for (const Range& range : ranges) {
    if (range.begin < (range.is_output ? end_of_all : end_of_outputs)) return true;
    end_of_all = std::max(end_of_all, range.end);
    if (range.is_output) end_of_outputs = range.end;
  }
  return false;
}

}  // namespace

bool try_launch_erased_list(const char* op, const Family& family, const void* kernel,
                            const TensorList& outputs, const TensorList& inputs) {
  const Device device = outputs[0].device();
  const size_t output_count = outputs.size();
  std::vector<const View*> views(output_count + inputs.size());
  bool has_work = false;
  for (size_t i = 0; i < views.size(); ++i) {
    const bool is_output = i < output_count;
    const Tensor& operand = is_output ? outputs[i] : inputs[i - output_count];
    if (!operand.defined()) continue;
    const TensorImpl& impl = impl_of(operand);
    views[i] = &impl;
    if (impl.device != device && (is_output || !impl.device.is_cpu())) {
      refuse_devices(op, device, impl.device);
    }
    if (is_output) check_writable(op, impl);
    has_work |= is_output && impl.numel != 0;
  }
  if (!has_work) return true;
  std::vector<Tensor> handles;
  prepare_operands(op, family.updates(kernel), views.data(), output_count, views.size(), handles);
  if (some_output_overlaps(views, output_count)) return false;
  start_kernel(family, kernel, device,
               {op, views.data(), output_count, views.data() + output_count, inputs.size()});
  return true;
}

void launch_erased(const char* op, const Family& family, const void* kernel,
                   const TensorList& outputs, const TensorList& inputs) {
  // Most launches have one small contiguous output in plain storage, which only an input of the
  // same storage can overlap.
  const auto in_full = [&] { launch_checked(op, family, kernel, outputs, inputs); };
  const size_t input_count = inputs.size();
  if (outputs.size() != 1 || input_count >= max_operands || !outputs[0].defined()) return in_full();
  const TensorImpl& out = impl_of(outputs[0]);
  if (!out.contiguous || out.numel == 0 || out.numel >= fusion::fewest_elements ||
      !out.storage->is_plain())
    return in_full();
  const View* views[max_operands];
  views[0] = &out;
  for (size_t i = 0; i < input_count; ++i) {
    const Tensor& input = inputs[i];
    const TensorImpl* in = input.defined() ? &impl_of(input) : nullptr;
    views[i + 1] = in;
    if (in == nullptr || (in == &out && family.aliasing == Aliasing::exact)) continue;
    if (in->device != out.device || in->storage.get() == out.storage.get() ||
        !in->storage->is_plain())
      return in_full();
  }
  start_kernel(family, kernel, out.device, {op, views, 1, views + 1, input_count});
}

namespace {

/// A conversion on one device, of which at least one side is complex.
[[gnu::noinline]] void convert_complex(const char* op, const Tensor& target, const Tensor& source) {
  using formula::id;
  if (!source.is_complex()) {
    launch(op, kernel::ComplexMap{{id<formula::Identity>, target.dtype()}}, {target}, {source});
  } else if (target.is_complex()) {
    check_writable(op, impl_of(target));
    launch(op, kernel::Copy{}, {alias_as_real(target)}, {alias_as_real(source)});
  } else if (target.dtype() == bool_) {
    launch(op, kernel::ComplexMap{{id<formula::NotEqual>, source.dtype()}}, {target},
           {source, Tensor()});
  } else {
    fail("{}: converting {} to {} would drop the imaginary parts; take real() or abs() first", op,
         source.dtype(), target.dtype());
  }
}

}  // namespace

void launch_copy(const char* op, const Tensor& target, const Tensor& source) {
  const View& to = impl_of(target);
  const View& from = impl_of(source);
  if (to.device == from.device) {
    if (to.dtype != from.dtype && (is_complex(to.dtype) || is_complex(from.dtype))) [[unlikely]]
      return convert_complex(op, target, source);
    return launch(op, kernel::Copy{}, {target}, {source});
  }

  // Only dense memory crosses between devices; the target's side converts and broadcasts.
  const Tensor sent = is_dense(impl_of(source)) ? source : dense_copy(op, source);
  if (target.dtype() == sent.dtype() && same_layout(impl_of(target), impl_of(sent))) {
    check_writable(op, impl_of(target));
    return transfer(op, target, sent);
  }
  const Tensor received = allocate_strided(op, impl_of(sent).shape, impl_of(sent).strides,
                                           sent.dtype(), target.device());
  transfer(op, received, sent);
  launch_copy(op, target, received);
}

void launch_fill(const char* op, const Tensor& target, const Scalar& value) {
  check_holds(op, target.dtype(), value);
  launch(op, kernel::Copy{value}, {target});
}

View wait_for(const Tensor& x) { return wait_on_host(x, Access::update); }
View wait_for_values(const Tensor& x) { return wait_on_host(x, Access::read); }

}  // namespace spool::detail
