#include <spool/backends/cpu/prefetch.h>
#include <spool/backends/cpu/workspace.h>
#include <spool/tensor/pool.h>

#include <new>

namespace spool::detail::cpu {
namespace {

constexpr std::align_val_t alignment{cache_line};

// Plain values, since a later destructor may still run an op on this thread.
SPOOL_THREAD_LOCAL void* block = nullptr;
SPOOL_THREAD_LOCAL size_t capacity = 0;

void release() {
  ::operator delete(block, alignment);
  block = nullptr;
  capacity = 0;
}

struct Owner {
  ~Owner() { release(); }
};

}  // namespace

void* thread_workspace(size_t bytes) {
  if (bytes <= capacity) return block;
  thread_local const Owner owner;
  release();
  block = ::operator new(bytes, alignment);
  capacity = bytes;
  return block;
}

}  // namespace spool::detail::cpu
