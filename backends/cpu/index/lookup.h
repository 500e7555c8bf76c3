#pragma once

#include <spool/backends/cpu/scratch.h>
#include <spool/backends/family.h>

#include <cstdint>
#include <optional>

namespace spool::detail::cpu {

/// The checked indices of a kernel, as one view that counts `scale` elements of the table.
class Lookup {
 public:
  /// The indices are the inputs from `first` on.
  Lookup(const Operands& operands, size_t first, const View& table, bool wrap_negative);
  Lookup(const Lookup&) = delete;

  /// The table without its indexed axes.
  const View& rest() const { return rest_; }
  const View& places() const { return *places_; }
  int64_t scale() const { return scale_; }
  /// How many different places there can be.
  int64_t choices() const { return choices_; }
  /// Whether they run from 0 up to `choices`, as they do when the indexed axes merge into one.
  bool is_numbered() const { return is_numbered_; }

 private:
  void combine(const char* op, const View* const* indices, const View& table, int64_t count);

  View rest_;
  const View* places_;
  int64_t scale_;
  int64_t choices_ = 1;
  bool is_numbered_ = true;
  View offsets_;
  std::optional<Scratch<int64_t>> memory_;
};

}  // namespace spool::detail::cpu
