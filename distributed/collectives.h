#pragma once

// Every rank must call the same collectives in the same order, one at a time, on tensors of the
// same shape and dtype. Layouts and devices may differ. If the ranks disagree, each throws an Error
// and no tensor is changed. If one has ended, the job is stopped.

#include <spool/tensor/tensor.h>

#include <cstdint>
#include <vector>

namespace spool::distributed {

/// This process's number, from 0.
int64_t get_rank();
/// How many processes the job has: 1 for a program that was started without mpirun.
int64_t get_world_size();

enum class ReduceOp : uint8_t { sum, avg, product, min, max };

/// Overwrites `tensor` with the elementwise reduction of every rank's, and returns it.
Tensor all_reduce(const Tensor& tensor, ReduceOp op = ReduceOp::sum);
/// Overwrites `tensor` with that of rank `src`, and returns it.
Tensor broadcast(const Tensor& tensor, int64_t src);
/// A copy of each rank's tensor, in the order of the ranks, on the device of this one.
std::vector<Tensor> all_gather(const Tensor& tensor);
/// Returns once every rank has called it.
void barrier();

}  // namespace spool::distributed
