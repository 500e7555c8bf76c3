#pragma once

namespace spool::detail {

/// The outermost op that this thread is in, or null.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local const char* called_op;

/// Every public op and layer starts with one of these, unless it only forwards to another form of
/// itself. Until the end of the scope, errors and the tape name the outermost `op`, which the user
/// called, and not the ops that it is composed of. `op` is a string literal.
class CalledOp {
 public:
  explicit CalledOp(const char* op) : outer_(called_op) {
    called_op = outer_ != nullptr ? outer_ : op;
  }
  ~CalledOp() { called_op = outer_; }
  CalledOp(const CalledOp&) = delete;
  CalledOp& operator=(const CalledOp&) = delete;

 private:
  const char* outer_;
};

/// The op that the user called, which is `op` itself outside any `CalledOp`.
inline const char* called_op_or(const char* op) { return called_op != nullptr ? called_op : op; }

}  // namespace spool::detail
