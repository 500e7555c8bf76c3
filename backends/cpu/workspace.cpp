#include <spool/backends/cpu/simd/prefetch.h>
#include <spool/backends/cpu/workspace.h>
#include <spool/tensor/memory/guarded_memory.h>
#include <spool/tensor/memory/pool.h>

#include <new>

namespace spool::detail::cpu {
namespace {

constexpr std::align_val_t alignment{cache_line};

// Plain values, since a later destructor may still run an op on this thread.
SPOOL_THREAD_LOCAL void* block = nullptr;
SPOOL_THREAD_LOCAL size_t capacity = 0;

void release() {
  if (!guards_memory()) {
    ::operator delete(block, alignment);
  } else if (block != nullptr) {
    release_guarded(static_cast<std::byte*>(block), static_cast<int64_t>(capacity));
  }
  block = nullptr;
  capacity = 0;
}

struct Owner {
  ~Owner() { release(); }
};

}  // namespace

void* thread_workspace(size_t bytes) {
  // A guard must follow the bytes that were asked for.
  if (bytes <= capacity && !guards_memory()) return block;
  thread_local const Owner owner;
  release();
  block = guards_memory() ? allocate_guarded(static_cast<int64_t>(bytes))
                          : ::operator new(bytes, alignment, std::nothrow);
  if (block == nullptr) throw std::bad_alloc();
  capacity = bytes;
  return block;
}

}  // namespace spool::detail::cpu
