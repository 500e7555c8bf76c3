#include <spool/distributed/transfers.h>
#include <spool/ops/complex/complex.h>
#include <spool/ops/creation.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <chrono>
#include <cmath>

namespace spool::detail {
namespace {

using distributed::ReduceOp;

/// MPI counts in int, so a larger tensor goes in pieces.
constexpr int64_t piece_bytes = int64_t{64} << 20;
constexpr std::chrono::microseconds polling_interval{200};

template <ReduceOp op, class T>
T combine(T a, T b) {
  if constexpr (op == ReduceOp::min || op == ReduceOp::max) {
    return std::isnan(a) || (op == ReduceOp::min ? a < b : a > b) ? a : b;
  } else {
    // Unsigned, so that overflow wraps. For bool, a sum is then "any" and a product "all".
    using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    const auto x = static_cast<Wide>(a);
    const auto y = static_cast<Wide>(b);
    return static_cast<T>(op == ReduceOp::product ? x * y : x + y);
  }
}

struct Reduction {
  MPI_Datatype type;
  MPI_Op op;
};

template <ReduceOp op, class T>
Reduction own_reduction() {
  static const Reduction reduction = [] {
    const auto apply = [](void* from, void* into, int* count, MPI_Datatype* /*type*/) {
      T* const results = static_cast<T*>(into);
      const T* const others = static_cast<const T*>(from);
      std::transform(others, others + *count, results, results,
                     [](T a, T b) { return combine<op>(a, b); });
    };
    Reduction made{};
    MPI_Type_contiguous(sizeof(T), MPI_BYTE, &made.type);
    MPI_Type_commit(&made.type);
    MPI_Op_create(apply, /*commute=*/1, &made.op);
    return made;
  }();
  return reduction;
}

/// MPI's own ops serve for floating sums only: they promise nothing about NaN or overflow.
Reduction reduction_for(DType dtype, ReduceOp op) {
  return dispatch<ArithmeticTypes>("all_reduce", dtype, [&]<class T>() -> Reduction {
    if (op == ReduceOp::min) return own_reduction<ReduceOp::min, T>();
    if (op == ReduceOp::max) return own_reduction<ReduceOp::max, T>();
    if (op == ReduceOp::product) return own_reduction<ReduceOp::product, T>();
    if constexpr (std::is_same_v<T, float>) {
      return {MPI_FLOAT, MPI_SUM};
    } else if constexpr (std::is_same_v<T, double>) {
      return {MPI_DOUBLE, MPI_SUM};
    } else {
      return own_reduction<ReduceOp::sum, T>();
    }
  });
}

}  // namespace

Tensor host_buffer(const Shape& shape, DType dtype) {
  return empty(shape, {.dtype = dtype, .device = Device::cpu()});
}

DType reduction_dtype(DType dtype) { return is_half(dtype) ? float32 : dtype; }

std::string describe(const Tensor& x) { return format_message("{} {}", x.dtype(), x.shape()); }

template <class Start>
void Transfers::start_in_pieces(const Tensor& buffer, const Start& start) {
  if (job().size == 1) return;
  auto* const data = static_cast<std::byte*>(buffer.data_ptr());
  const int64_t bytes = buffer.numel() * buffer.element_size();
  buffers_.push_back(buffer);
  const std::lock_guard lock(mutex_);
  for (int64_t offset = 0; offset < bytes; offset += piece_bytes) {
    start(data + offset, static_cast<int>(std::min(piece_bytes, bytes - offset)),
          &requests_.emplace_back());
  }
  changed_.notify_one();
}

void Transfers::start_all_reduce(const Tensor& buffer, ReduceOp op) {
  if (buffer.is_complex()) return start_all_reduce(view_as_real(buffer), op);
  start_in_pieces(buffer, [&](void* piece, int bytes, MPI_Request* request) {
    const Reduction reduction = reduction_for(buffer.dtype(), op);
    MPI_Iallreduce(MPI_IN_PLACE, piece, bytes / static_cast<int>(buffer.element_size()),
                   reduction.type, reduction.op, job().ranks, request);
  });
}

void Transfers::start_broadcast(const Tensor& buffer, int64_t source) {
  start_in_pieces(buffer, [&](void* piece, int bytes, MPI_Request* request) {
    MPI_Ibcast(piece, bytes, MPI_BYTE, static_cast<int>(source), job().ranks, request);
  });
}

bool Transfers::are_done() {
  if (requests_.empty()) return true;
  int done = 0;
  MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done, MPI_STATUSES_IGNORE);
  if (done != 0) requests_.clear();
  return done != 0;
}

void Transfers::continue_in_background() {
  if (background_.joinable() || !job().allows_threads) return;
  background_ = std::thread([this] {
    std::unique_lock lock(mutex_);
    while (!is_finishing_) {
      if (are_done()) {
        changed_.wait(lock);
      } else {
        changed_.wait_for(lock, polling_interval);
      }
    }
  });
}

void Transfers::finish() {
  if (background_.joinable()) {
    {
      const std::lock_guard lock(mutex_);
      is_finishing_ = true;
    }
    changed_.notify_one();
    background_.join();
    is_finishing_ = false;
  }
  while (!are_done()) std::this_thread::yield();
  buffers_.clear();
}

}  // namespace spool::detail
