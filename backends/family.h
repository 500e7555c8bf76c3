#pragma once

// A family of kernels is a plain struct of options in kernels/, with its contract and its
// Descriptor beside it. Nothing lists the families: a launch finds the descriptor by the struct's
// type.

#include <spool/tensor/view.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace spool::detail {

/// The views that one kernel writes and reads. An optional one that is absent is null.
///
/// `launch` guarantees that they share a device, that some output has elements, that no output
/// overlaps itself, and that no input overlaps an output (see `Aliasing`).
struct Operands {
  /// The op's name, for messages.
  const char* op;
  const View* const* outputs;
  size_t output_count;
  const View* const* inputs;
  size_t input_count;

  const View& out(size_t i = 0) const { return *outputs[i]; }
  const View& in(size_t i = 0) const { return *inputs[i]; }
  bool has_out(size_t i) const { return i < output_count && outputs[i] != nullptr; }
  bool has_in(size_t i) const { return i < input_count && inputs[i] != nullptr; }

  /// The number of elements in the largest view.
  int64_t largest() const {
    int64_t numel = 0;
    for (size_t i = 0; i < output_count; ++i)
      numel = std::max(numel, has_out(i) ? out(i).numel : 0);
    for (size_t i = 0; i < input_count; ++i) numel = std::max(numel, has_in(i) ? in(i).numel : 0);
    return numel;
  }
};

namespace kernel {
/// For a family that computes an op and its gradient.
enum class Pass : uint8_t { forward, backward };
}  // namespace kernel

/// Which overlaps of input and output a kernel allows. `launch` first copies any other input that
/// shares memory with an output.
enum class Aliasing : uint8_t {
  none,
  /// An input may be exactly an output.
  exact
};

/// The outputs from index `first` on are read as well as written. The others are overwritten whole.
struct UpdatedOutputs {
  size_t first;

  constexpr bool contains(size_t output) const { return output >= first; }
};
inline constexpr UpdatedOutputs no_outputs = {SIZE_MAX};
inline constexpr UpdatedOutputs all_outputs = {0};

/// An estimate of a kernel's work, for the engine and the profiler. No result depends on it.
struct Cost {
  /// The most elements that it touches in one operand.
  int64_t elements;
  /// Its time for each of them, where that of an addition is 1.
  double per_element = 1;
};

/// What a kernel's own options have to do with a NaN in its outputs, for DetectNan.
enum class NanSource : uint8_t {
  /// Nothing: it came from an operand, or was computed.
  none,
  /// One of its constants is a NaN, which counts as an input.
  constant,
  /// It was asked to write a NaN, so only one that comes from an operand is an error.
  requested,
  /// It only copies values, and is not checked.
  copied
};

constexpr bool any_dtype(DType) { return true; }

template <class Kernel>
struct Descriptor {
  /// Unique. The CUDA library finds its kernel by this.
  std::string_view name;
  void (*on_cpu)(const Kernel&, const Operands&);
  /// The dtypes that the CPU's kernel takes, for an op that has another way: see `has_kernel`.
  bool (*cpu_dtypes)(DType) = any_dtype;
  Aliasing aliasing = Aliasing::none;
  UpdatedOutputs (*updates)(const Kernel&) = [](const Kernel&) { return no_outputs; };
  Cost (*cost)(const Kernel&, const Operands&) = [](const Kernel&, const Operands& operands) {
    return Cost{operands.largest()};
  };
  NanSource (*nan_source)(const Kernel&) = [](const Kernel&) { return NanSource::none; };
};

/// Each family specialises this with its `Descriptor`.
template <class Kernel>
inline constexpr std::nullptr_t descriptor = nullptr;

/// A Command holds a kernel struct by value.
inline constexpr size_t max_kernel_size = 128;

/// A Descriptor with the type of the kernel struct erased.
struct Family {
  std::string_view name;
  size_t kernel_size;
  void (*on_cpu)(const void* kernel, const Operands&);
  bool (*cpu_dtypes)(DType);
  Aliasing aliasing;
  UpdatedOutputs (*updates)(const void* kernel);
  Cost (*cost)(const void* kernel, const Operands&);
  NanSource (*nan_source)(const void* kernel);
};

/// A Descriptor's functions, taking the kernel struct by address. They are not lambdas, which g++
/// 16 would take for constexpr and warn about.
template <class Kernel>
struct Erased {
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= max_kernel_size);
  using Typed = const Kernel*;

  static void on_cpu(const void* kernel, const Operands& operands) {
    descriptor<Kernel>.on_cpu(*static_cast<Typed>(kernel), operands);
  }
  static UpdatedOutputs updates(const void* kernel) {
    return descriptor<Kernel>.updates(*static_cast<Typed>(kernel));
  }
  static Cost cost(const void* kernel, const Operands& operands) {
    return descriptor<Kernel>.cost(*static_cast<Typed>(kernel), operands);
  }
  static NanSource nan_source(const void* kernel) {
    return descriptor<Kernel>.nan_source(*static_cast<Typed>(kernel));
  }
};

template <class Kernel>
inline constexpr Family family_of = {
    .name = descriptor<Kernel>.name,
    .kernel_size = sizeof(Kernel),
    .on_cpu = Erased<Kernel>::on_cpu,
    .cpu_dtypes = descriptor<Kernel>.cpu_dtypes,
    .aliasing = descriptor<Kernel>.aliasing,
    .updates = Erased<Kernel>::updates,
    .cost = Erased<Kernel>::cost,
    .nan_source = Erased<Kernel>::nan_source,
};

}  // namespace spool::detail
