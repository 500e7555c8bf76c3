#pragma once

// Note [Fusion]
// A large Map or cast that writes a whole storage does not run. The storage becomes pending: it
// holds the op, whose inputs may be pending in turn, and has no memory until it needs some. Any
// other use of its values forces it, and then the ops behind it run as one pass, which stores only
// the values that are still needed. A reduction, or a write that cannot wait, takes its pending
// inputs into its own pass.
//
// A write to a storage first forces what reads it. Memory that can change with no launch is never
// read late (see Note [Exposed memory]), and neither is a storage that the engine is working on.
// Nothing is deferred where a stage must see each op: in an AsyncScope, in DetectNan and under
// SPOOL_DEBUG.
//
// A pending op does not count as an owner of its inputs, so every choice that depends on ownership
// is the same with fusion off. It keeps them alive by deferring their release. When that holds more
// memory than the pending storages save, the next allocation forces their readers.

#include <spool/backends/kernels/elementwise.h>
#include <spool/tensor/memory/storage.h>
#include <spool/tensor/tensor.h>

#include <atomic>
#include <cstdint>
#include <memory>

namespace spool::detail::fusion {

/// No op with fewer elements is fused. SPOOL_FUSION changes it.
extern int64_t fewest_elements;

/// Whether a launch of `map` or, if that is null, of a Copy would leave a new result pending. Such
/// a result should come from `allocate_lazily`.
bool would_defer(const kernel::Map* map, TensorList inputs, int64_t numel, DType dtype);

/// Defers a launch, or runs it in one pass with its pending inputs. False if it does neither. Each
/// of the operands is part of a TensorImpl, and has been checked.
bool try_fuse(const Family& family, const void* kernel, const Operands& operands);

/// Makes sure that the storage has its values.
void prepare_to_read(const char* op, Storage& storage);
/// Also runs all that is yet to read them, and gives the storage memory if it has none.
void prepare_to_write(const char* op, Storage& storage, bool replaces_all);
/// For a storage that has just been exposed, which another thread may not have seen.
void finish_reads(Storage& storage);

/// Runs all the work that has been put off, on any thread.
void force_all();

/// True while pending ops keep more memory alive than their results would take.
[[gnu::visibility("hidden")]] extern std::atomic<bool> holds_extra_memory;
/// Forces pending ops until that is false.
void release_extra_memory();

/// Work other than an elementwise op that has been put off.
class DeferredRead {
 public:
  /// Does the work, or waits for the thread that is doing it, and then calls `unwatch`.
  virtual void run() = 0;

 protected:
  ~DeferredRead() = default;
};

/// Has `read` run before any of `tensors` is written, and by `force_all`. It must keep them alive
/// until `unwatch`. Returns false, having done nothing, if such a write could go unnoticed.
bool watch(const std::shared_ptr<DeferredRead>& read, TensorList tensors);
void unwatch(const DeferredRead& read, TensorList tensors);

}  // namespace spool::detail::fusion
