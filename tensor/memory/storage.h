#pragma once

#include <spool/tensor/memory/allocator.h>
#include <spool/tensor/ref.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>

namespace spool::detail {

class AllocatedStorage;
class Storage;

/// State that a later layer keeps for a storage. The storage owns at most one of each derived type,
/// from the first request until it is freed.
class Annotation {
 public:
  virtual ~Annotation() = default;
  /// Called when the last tensor is gone. An annotation that returns true keeps the storage alive,
  /// and must call its `destroy` again.
  virtual bool defer_release(Storage&) noexcept { return false; }
  /// Whether it may still need the values then. Such an annotation is asked before the others.
  virtual bool keeps_values() const noexcept { return false; }

  static void* operator new(size_t bytes);
  static void operator delete(void* block, size_t bytes) noexcept;

 private:
  friend class Storage;

  const void* type_ = nullptr;
  Annotation* next_ = nullptr;
};

/// A block of memory that tensors share, and the count of writes to it.
class Storage : public RefCounted {
 public:
  enum Flag : uint8_t {
    /// The memory belongs to someone else. It may overlap another Storage's, and is never reused
    /// for a result.
    borrowed = 1,
    /// It was made without memory, so its tensors' addresses count from `origin`.
    lazy = 2,
    /// The memory, if there is any, does not hold the values yet: see Note [Fusion].
    pending = 4,
    /// Work that has not run yet reads it.
    awaited = 8
  };

  static Ref<Storage> on_host(int64_t bytes);
  static Ref<Storage> from(Allocator& allocator, int64_t bytes);
  /// Without memory, until its AllocatedStorage is given some.
  static Ref<Storage> make_lazy(Allocator& allocator, int64_t bytes);
  /// Memory that belongs to someone else. `release`, if any, runs when the last tensor is gone.
  static Ref<Storage> borrow(std::byte* data, std::function<void()> release, bool read_only);

  std::byte* data() const { return data_; }
  /// The address that its tensors hold for its first byte. That of a lazy storage is unmapped.
  std::byte* origin() const {
    return has(lazy) ? reinterpret_cast<std::byte*>(lazy_origin) : data_;
  }
  /// In bytes. That of borrowed memory is not known, and is given as 0.
  int64_t size() const { return size_; }
  /// Null if the memory is borrowed, or is part of this object.
  virtual AllocatedStorage* as_allocated() { return nullptr; }

  /// Whether it has any of `flags`.
  bool has(unsigned flags) const { return (flags_.load(std::memory_order_acquire) & flags) != 0; }
  /// Whether it has no flag, so that a kernel can use its tensors as they are.
  bool is_plain() const { return flags_.load(std::memory_order_acquire) == 0; }
  /// Sets the two flags that change. Callers must not race with each other.
  void set_flags(bool is_pending, bool is_awaited) {
    const unsigned fixed = flags_.load(std::memory_order_relaxed) & (borrowed | lazy);
    flags_.store(fixed | (is_pending ? pending : 0) | (is_awaited ? awaited : 0),
                 std::memory_order_release);
  }
  bool is_borrowed() const { return has(borrowed); }
  bool is_read_only() const { return read_only_; }

  uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  /// The op that made the present version, or null.
  const char* last_writer() const { return last_writer_.load(std::memory_order_relaxed); }
  // Two threads that write one storage race on its elements already, so no atomic add is needed.
  void bump_version(const char* op) {
    version_.store(version() + 1, std::memory_order_relaxed);
    last_writer_.store(op, std::memory_order_relaxed);
  }
  /// For a writer that has put back the values which the storage had at `version`.
  void restore_version(uint64_t version) { version_.store(version, std::memory_order_relaxed); }

  // See Note [Exposed memory].
  bool was_saved() const { return was_saved_.load(std::memory_order_relaxed); }
  void mark_saved() { was_saved_.store(true, std::memory_order_relaxed); }
  bool is_exposed() const { return is_borrowed() || exposed_.load(std::memory_order_acquire); }
  /// 0 if the tape had saved nothing of it by then.
  uint64_t checksum_when_exposed() const { return checksum_.load(std::memory_order_relaxed); }
  void expose(uint64_t checksum) {
    checksum_.store(checksum, std::memory_order_relaxed);
    exposed_.store(true, std::memory_order_release);
  }

  /// The Annotation of type T, or null. This and `annotation` are safe from several threads.
  template <class T>
  T* find_annotation() const {
    return static_cast<T*>(find(annotations_.load(std::memory_order_acquire), &type_key<T>));
  }
  /// The same, made if it is missing.
  template <class T>
  T& annotation() {
    T* found = find_annotation<T>();
    return found != nullptr ? *found : static_cast<T&>(attach(new T, &type_key<T>));
  }

  void destroy() noexcept override = 0;

 protected:
  ~Storage() = default;

  /// The first step of `destroy`, which must stop if this returns false.
  bool release_annotations() noexcept {
    return annotations_.load(std::memory_order_acquire) == nullptr || release_each_annotation();
  }

  // The flags come first, where they fit beside the count of owners, so the header is 64 bytes.
  std::atomic<uint8_t> flags_{0};
  bool read_only_ = false;
  std::atomic<bool> was_saved_{false};
  std::atomic<bool> exposed_{false};
  std::byte* data_ = nullptr;
  int64_t size_ = 0;

 private:
  static constexpr intptr_t lazy_origin = intptr_t{1} << 62;
  template <class T>
  static inline char type_key;

  static Annotation* find(Annotation* list, const void* type) {
    while (list != nullptr && list->type_ != type) list = list->next_;
    return list;
  }
  Annotation& attach(Annotation* fresh, const void* type);
  bool release_each_annotation() noexcept;

  std::atomic<uint64_t> checksum_{0};
  std::atomic<uint64_t> version_{0};
  std::atomic<const char*> last_writer_{nullptr};
  std::atomic<Annotation*> annotations_{nullptr};
};

/// A storage whose memory is a block from an allocator. It can be without one for a while.
class AllocatedStorage final : public Storage {
 public:
  AllocatedStorage* as_allocated() override { return this; }
  Allocator& allocator() const { return allocator_; }
  bool has_block() const { return has_block_; }
  void allocate_block();
  /// Takes the block of `other`, which has its size and allocator, and still knows the address.
  void take_block(AllocatedStorage& other);
  void destroy() noexcept override;

 private:
  friend class Storage;

  AllocatedStorage(Allocator& allocator, int64_t bytes) : allocator_(allocator) { size_ = bytes; }

  Allocator& allocator_;
  bool has_block_ = false;
};

}  // namespace spool::detail
