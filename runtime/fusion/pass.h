#pragma once

// Which pending ops run together, which of their values are stored, and in what memory.

#include <spool/backends/kernels/fused.h>
#include <spool/runtime/fusion/graph.h>

#include <optional>
#include <vector>

namespace spool::detail::fusion {

/// What has to happen before a pass can be planned.
struct Obstacle {
  enum class Kind : uint8_t {
    none,
    /// Another thread's pass must finish.
    busy,
    /// `node` must have its values.
    uncomputed,
    /// The old values of `node` must leave the block where its new ones go.
    occupied
  };

  Kind kind = Kind::none;
  Node* node = nullptr;
  /// For `occupied`, an op outside the pass that reads those values, if there is one.
  Node* reader = nullptr;
};

/// A plan, which holds while the graph stays locked or its values are busy.
class Pass {
 public:
  struct Input {
    Node* node;
    Mapping mapping;
    DType dtype;
    bool is_scalar;
  };

  struct Value {
    /// Null for the op that is being launched.
    Node* node;
    const Op* op;
    Mapping mapping;
    bool is_stored = false;
    /// Its op is not needed after the pass.
    bool is_finished = false;
    /// The input whose block it takes.
    Node* donor = nullptr;
  };

  /// Stores `root` and, `with_relatives`, the pending tensors that share some of its work.
  Pass(Node& root, bool with_relatives);
  /// Ends with `op`, which is being launched and has no node. It stores no pending value.
  explicit Pass(const Op& op);
  /// Ends with the values of `use` over `space`, for a reduction. `is_shared` says that the handle
  /// to them is no temporary.
  Pass(const Shape& space, const Use& use, bool is_shared);

  /// Whether it reads the memory of `node`, or writes to it for another.
  bool touches(const Node& node) const;

  /// Unless its kind is `none`, the rest means nothing.
  Obstacle obstacle;
  Shape space;
  std::vector<Input> inputs;
  /// These two go together. The steps' outputs are not set.
  std::vector<Value> values;
  std::vector<kernel::FusedStep> steps;
  /// The bytes that its stored values allocate, less those that their inputs then free.
  int64_t growth = 0;

 private:
  using Source = kernel::FusedStep::Source;

  std::optional<Source> add(Node& node, const Mapping& mapping, DType dtype, bool is_scalar);
  std::optional<Source> add_op(Node* node, const Op& op, const Mapping& mapping);
  std::nullopt_t stop(Obstacle::Kind kind, Node* node);
  void add_relatives();
  const Value* find(const Node* node) const;
  void choose_stored(bool has_outputs, const Node* shared);
  void choose_donors();
  void measure_growth();
  bool is_finished(const Use* use) const;
  bool can_donate(const Node& donor, const Value& value) const;
};

}  // namespace spool::detail::fusion
