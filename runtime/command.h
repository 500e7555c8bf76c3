#pragma once

#include <spool/backends/backend.h>
#include <spool/runtime/profiler/collector.h>
#include <spool/tensor/errors/origin.h>
#include <spool/tensor/memory/pool.h>
#include <spool/tensor/memory/storage.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace spool::detail {

inline constexpr size_t max_operands = max_ndim + 16;

/// What a command does to an operand.
enum class Access : uint8_t {
  read,
  /// A write after which some of the storage's old values may still matter.
  update,
  /// A write to the whole of a storage that does not depend on its old values.
  replace
};

/// A launch as a value, with its own copy of the kernel struct and of the operands' views, and its
/// origin.
class Command {
 public:
  struct Argument {
    View view = {};
    /// Null for an absent operand. It is not counted as an owner, since whether an op may reuse a
    /// buffer would then depend on timing. A stage that keeps the command defers the release.
    Storage* storage = nullptr;
    Access access = Access::read;
    /// True of the inputs, and of the outputs that the kernel also reads.
    bool is_read = true;

    bool has_elements() const { return storage != nullptr && view.numel != 0; }
    bool is_output() const { return access != Access::read; }
  };
  using Arguments = std::vector<Argument, pool::StdAllocator<Argument>>;

  Command() = default;
  /// Each of the `operands` is part of a TensorImpl.
  Command(const Family& family, const void* kernel, Device device, const Operands& operands);

  /// The op that launched it, which may be a part of the one that the user called.
  const char* op() const { return op_; }
  const Origin& origin() const { return origin_; }
  /// The device whose backend runs it.
  Device device() const { return device_; }
  /// The outputs, and then the inputs.
  Arguments& arguments() { return arguments_; }
  const Arguments& arguments() const { return arguments_; }
  Cost cost() const { return cost_; }
  NanSource nan_source() const { return family_->nan_source(kernel_); }

  /// Runs the kernel on this thread, and times it if it has a label.
  void run() const;

  /// Set by the profiler's stage.
  ProfileLabel label = {};

 private:
  const Family* family_ = nullptr;
  alignas(std::max_align_t) std::byte kernel_[max_kernel_size] = {};
  const char* op_ = nullptr;
  Origin origin_;
  Device device_;
  Arguments arguments_;
  size_t output_count_ = 0;
  Cost cost_ = {0};
};

}  // namespace spool::detail
