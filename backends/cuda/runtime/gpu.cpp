#include <spool/backends/cuda/runtime/gpu.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/kernels/elementwise.h>
#include <spool/tensor/errors/context.h>
#include <spool/tensor/fail.h>

#include <map>
#include <new>

namespace spool::detail::gpu {

Gpu& Gpu::at(int index) {
  // Never destroyed: CUDA may not be called after main, and static tensors outlive everything.
  static auto& opened = *new std::map<int, Gpu*>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  Gpu*& gpu = opened[index];
  if (gpu == nullptr) {
    const CurrentDevice current(index);
    gpu = new Gpu(index);
  }
  return *gpu;
}

Gpu::Gpu(int index)
    : index_(index),
      resident_threads_(platform::resident_threads()),
      stream_(platform::make_stream()),
      progress_(platform::make_event()),
      allocator_(index, stream_),
      fault_(new (platform::allocate_pinned(sizeof(Fault))) Fault{}),
      fault_flags_(reinterpret_cast<FaultFlags*>(platform::allocate(sizeof(FaultFlags)))),
      staging_(stream_) {
  if (fault_flags_ == nullptr) {
    throw OutOfMemory(format_message("out of memory: other programs have filled cuda:{}", index));
  }
  platform::clear(stream_, fault_flags_, sizeof(FaultFlags));
}

void Gpu::wait() {
  const CurrentDevice current(index_);
  platform::wait(stream_);
  const std::lock_guard lock(mutex_);
  throw_fault();
}

void Gpu::synchronize() {
  const CurrentDevice current(index_);
  platform::wait(stream_);
}

void Gpu::wait_for_stream(void* stream) { order(platform::foreign_stream(stream), stream_); }
void Gpu::make_stream_wait(void* stream) { order(stream_, platform::foreign_stream(stream)); }

void Gpu::order(platform::Stream* earlier, platform::Stream* later) {
  const CurrentDevice current(index_);
  const std::lock_guard lock(mutex_);
  platform::record(progress_, earlier);
  platform::order_after(later, progress_);
}

void Gpu::throw_fault() {
  if (fault_->kind == Fault::Kind::none) return;
  // It may come from a kernel that another thread has queued since, and be half written.
  platform::wait(stream_);
  const Fault fault = std::exchange(*fault_, {});
  platform::clear(stream_, fault_flags_, sizeof(FaultFlags));
  detail::throw_fault(fault,
                      format_message(" (found on cuda:{}{}", index_, gpu_fault_ending).c_str());
}

bool Gpu::has(const Family& family, DType dtype) const {
  const Implementation* found = find_implementation(family.name);
  return found != nullptr && found->dtypes(dtype);
}

void Gpu::run(const Family& family, const void* kernel, const Operands& operands) {
  constexpr std::string_view transfer_name = descriptor<kernel::Transfer>.name;
  if (family.name == transfer_name) return transfer(operands);
  const Implementation* found = find_implementation(family.name);
  if (found == nullptr) {
    fail("{}: the CUDA backend has no {} kernel; move the operands with to(Device::cpu())",
         operands.op, family.name);
  }
  OpContext context(*this, operands.op);
  found->run(context, kernel, operands);
}

void Gpu::transfer(const Operands& operands) {
  const View& target = operands.out();
  const View& source = operands.in();
  const int64_t bytes = target.numel * element_size(target.dtype);
  if (source.device.is_cuda() && target.device.is_cuda() && source.device != target.device) {
    copy_from(at(source.device.index()), target.data, source.data, bytes);
    return;
  }
  const OpContext context(*this, operands.op);
  if (source.device.is_cpu()) {
    staging_.upload(target.data, source.data, bytes);
  } else if (target.device.is_cpu()) {
    staging_.download(target.data, source.data, bytes);
    throw_fault();
  } else {
    platform::copy(stream_, target.data, source.data, bytes);
  }
}

void Gpu::copy_from(Gpu& peer, std::byte* target, const std::byte* source, int64_t bytes) {
  const std::scoped_lock lock(mutex_, peer.mutex_);
  const CurrentDevice theirs(peer.index_);
  platform::record(peer.progress_, peer.stream_);
  {
    const CurrentDevice ours(index_);
    platform::order_after(stream_, peer.progress_);
    platform::copy(stream_, target, source, bytes);
    platform::record(progress_, stream_);
  }
  // The source may be overwritten or freed as soon as this returns.
  platform::order_after(peer.stream_, progress_);
}

OpContext::OpContext(Gpu& gpu, const char* op) : gpu_(gpu), op_(op), current_(gpu.index_) {
  gpu_.mutex_.lock();
  ++gpu_.op_count_;
}

OpContext::~OpContext() {
  release_scratch(0);
  gpu_.mutex_.unlock();
}

int OpContext::device() const { return gpu_.index_; }
platform::Stream* OpContext::stream() const { return gpu_.stream_; }
int64_t OpContext::resident_threads() const { return gpu_.resident_threads_; }
Reporter OpContext::reporter() const {
  return {gpu_.fault_flags_, gpu_.fault_, op_, gpu_.op_count_};
}
void OpContext::refuse(const char* problem) const { fail("{}: {}", op_, problem); }

std::byte* OpContext::scratch_bytes(int64_t bytes) {
  return scratch_.emplace_back(gpu_.allocator_.allocate(bytes), bytes).first;
}

void OpContext::release_scratch(size_t kept) noexcept {
  for (; scratch_.size() > kept; scratch_.pop_back()) {
    gpu_.allocator_.release(scratch_.back().first, scratch_.back().second);
  }
}

const void* OpContext::upload_bytes(const void* values, int64_t bytes) {
  std::byte* copy = scratch_bytes(bytes);
  gpu_.staging_.upload(copy, static_cast<const std::byte*>(values), bytes);
  return copy;
}

}  // namespace spool::detail::gpu
