#pragma once

// Python's pickles, protocols 2 to 5, as a graph of inert objects. Where Python would import a name
// or call it, the graph only records that, so reading one runs no code.

#include <spool/io/fs/source.h>

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

namespace spool::detail::io {

/// The most bytes that a pickle, or a compressed member, may grow to in a file of this size.
int64_t expansion_limit(int64_t file_size);

/// Bounds the memory, and so the time, spent on a file's pickles and on the names made from them.
/// Shared references would otherwise let a few bytes stand for billions of entries.
class PickleBudget {
 public:
  explicit PickleBudget(const RandomAccessSource& file);
  /// Call it before allocating.
  void spend(uint64_t bytes);

 private:
  const std::string& name_;
  uint64_t limit_;
  uint64_t spent_ = 0;
};

/// One object. Others may be shared, and may lead back to it.
struct Pickled {
  enum class Kind : uint8_t {
    integer,
    /// None, a bool, a float or an integer beyond int64. `text` is what Python's `str` gives.
    constant,
    text,
    bytes,
    /// A tuple, a list or a set.
    sequence,
    dict,
    /// A class or a function. `text` is such as "collections.OrderedDict".
    global,
    /// What `callee` would return for `arguments`.
    call,
    /// A reference, in `arguments`, to something outside the pickle.
    persistent_id
  };

  Kind kind;
  int64_t integer = 0;
  std::string text = {};
  /// A sequence's elements, or a dict's keys and values in turn. A call has those that were added
  /// to its result.
  std::vector<const Pickled*> items = {};
  const Pickled* callee = nullptr;
  const Pickled* arguments = nullptr;
  /// The attributes of a call's result, or null.
  const Pickled* state = nullptr;
};

struct Pickle {
  std::deque<Pickled> objects;
  const Pickled* root = nullptr;
};

/// Reads up to the pickle's last byte, and no further.
Pickle read_pickle(Source& source, PickleBudget& budget);

/// As Python's `str` writes a float.
std::string python_float(double value);

}  // namespace spool::detail::io
