#include <spool/autograd/grad_mode.h>
#include <spool/distributed/shared_leaves.h>
#include <spool/distributed/transfers.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/fail.h>

#include <array>

namespace spool::distributed {
namespace {

using namespace detail;

void check_tensor(const char* op, const Tensor& x) {
  if (!x.defined()) fail("{}: the tensor is undefined; every rank must give one", op);
  if (x.requires_grad() && is_grad_enabled()) {
    fail(
        "{}: the tensor requires grad, and a collective has no derivative; give its detach(), or "
        "call inside NoGrad",
        op);
  }
}

/// It waits, so that a queued kernel's error is thrown before the handshake.
Tensor packed_copy(const Tensor& x, DType dtype) {
  Tensor buffer = host_buffer(x.shape(), dtype).copy_(x);
  buffer.wait_to_read();
  return buffer;
}

}  // namespace

int64_t get_rank() { return job().rank; }
int64_t get_world_size() { return job().size; }

Tensor all_reduce(const Tensor& tensor, ReduceOp op) {
  const detail::CalledOp called("all_reduce");
  constexpr std::array names = {"sum", "avg", "product", "min", "max"};
  check_tensor("all_reduce", tensor);
  if (op > ReduceOp::max) fail("all_reduce: {} is no ReduceOp", static_cast<int>(op));
  if (tensor.is_complex() && op != ReduceOp::sum && op != ReduceOp::avg) {
    fail("all_reduce: {} has only sum and avg; take real() or abs() first", tensor.dtype());
  }
  if (op == ReduceOp::avg && !detail::is_differentiable(tensor.dtype())) {
    fail("all_reduce: {} cannot hold an average; convert it with to(), or use sum", tensor.dtype());
  }
  Tensor buffer = packed_copy(tensor, reduction_dtype(tensor.dtype()));
  const bool is_already_summed = op == ReduceOp::sum && SharedLeaves::is_summed_gradient(tensor);
  const Collective collective(
      "all_reduce",
      {describe(tensor) + (is_already_summed ? ", which DataParallel has summed" : ""),
       fmt::format("ReduceOp::{}", names[static_cast<int>(op)])});
  if (is_already_summed) return tensor;
  Transfers transfers;
  transfers.start_all_reduce(buffer, op);
  transfers.finish();
  if (op == ReduceOp::avg) buffer /= job().size;
  return tensor.copy_(buffer);
}

Tensor broadcast(const Tensor& tensor, int64_t src) {
  const detail::CalledOp called("broadcast");
  check_tensor("broadcast", tensor);
  if (src < 0 || src >= job().size) {
    fail("broadcast: there is no rank {}; give a src from 0 to {}", src, job().size - 1);
  }
  const bool sends = src == job().rank;
  const Tensor buffer =
      sends ? packed_copy(tensor, tensor.dtype()) : host_buffer(tensor.shape(), tensor.dtype());
  const Collective collective("broadcast", {describe(tensor), fmt::format("src {}", src)});
  Transfers transfers;
  transfers.start_broadcast(buffer, src);
  transfers.finish();
  return sends ? tensor : tensor.copy_(buffer);
}

std::vector<Tensor> all_gather(const Tensor& tensor) {
  check_tensor("all_gather", tensor);
  std::vector<Tensor> parts;
  for (int rank = 0; rank < job().size; ++rank) {
    parts.push_back(rank == job().rank ? packed_copy(tensor, tensor.dtype())
                                       : host_buffer(tensor.shape(), tensor.dtype()));
  }
  const Collective collective("all_gather", {describe(tensor)});
  Transfers transfers;
  for (int rank = 0; rank < job().size; ++rank) transfers.start_broadcast(parts[rank], rank);
  transfers.finish();
  for (Tensor& part : parts) part = part.to(tensor.device());
  return parts;
}

void barrier() { const Collective collective("barrier", {}); }

}  // namespace spool::distributed
