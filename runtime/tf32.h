#pragma once

namespace spool {

/// Lets GPUs round the float32 operands of products and convolutions to TF32, which keeps 10 bits
/// of the fraction and runs on tensor cores. It is for the whole process, and is off at the start.
void set_allow_tf32(bool allow);
/// Whether TF32 is allowed.
bool allow_tf32();

}  // namespace spool
