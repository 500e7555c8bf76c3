#pragma once

// Moves tensors between ranks after the handshake: see Note [No hangs].
//
// MPI only ever sees contiguous staging buffers on the host. Ordinary ops copy to and from them,
// which handles layouts, devices, version counters and the asynchronous engine.

#include <spool/distributed/collectives.h>
#include <spool/distributed/job.h>

#include <condition_variable>
#include <mutex>
#include <thread>

namespace spool::detail {

/// A new contiguous tensor on the host.
Tensor host_buffer(const Shape& shape, DType dtype);
/// The dtype in which tensors of `dtype` are reduced.
DType reduction_dtype(DType dtype);
/// A line of the handshake's signature, such as "float32 [2, 3]".
std::string describe(const Tensor& x);

/// Transfers in flight, each in place in a host buffer. All ranks must start them in one order.
class Transfers {
 public:
  Transfers() = default;
  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;
  ~Transfers() { finish(); }

  /// `avg` is a sum here.
  void start_all_reduce(const Tensor& buffer, distributed::ReduceOp op);
  void start_broadcast(const Tensor& buffer, int64_t source);
  /// MPI advances a transfer only while it is being called, so this starts a progress thread.
  void continue_in_background();
  /// Waits for all of them.
  void finish();

 private:
  template <class Start>
  void start_in_pieces(const Tensor& buffer, const Start& start);
  bool are_done();

  std::vector<Tensor> buffers_;
  /// Guards the members below, and every call to MPI.
  std::mutex mutex_;
  std::vector<MPI_Request> requests_;
  bool is_finishing_ = false;
  std::condition_variable changed_;
  std::thread background_;
};

}  // namespace spool::detail
