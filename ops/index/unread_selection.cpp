#include <spool/autograd/grad_mode.h>
#include <spool/autograd/history.h>
#include <spool/ops/index/unread_selection.h>
#include <spool/runtime/async/engine.h>
#include <spool/runtime/fusion/latest_read.h>
#include <spool/tensor/errors/origin.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/make.h>

#include <exception>
#include <memory>
#include <mutex>
#include <utility>

namespace spool::detail {
namespace {

/// Until the end of the scope, errors and the tape name no op that has been called so far.
class NoCalledOp {
 public:
  NoCalledOp() : outer_(std::exchange(called_op, nullptr)) {}
  ~NoCalledOp() { called_op = outer_; }
  NoCalledOp(const NoCalledOp&) = delete;
  NoCalledOp& operator=(const NoCalledOp&) = delete;

 private:
  const char* outer_;
};

/// A handle with the memory and the history that `x` has now, whatever becomes of `x`.
Tensor snapshot_of(const Tensor& x) {
  Tensor snapshot = alias(x);
  if (is_tracked(x)) {
    known_impl(snapshot).entry = known_impl(x).entry;
    known_impl(snapshot).output = known_impl(x).output;
  }
  return snapshot;
}

class Read final : public fusion::DeferredRead {
 public:
  Read(const Tensor& x, std::span<const Index> indices, SelectionReader reader)
      : source_{x, {indices.begin(), indices.end()}}, reader_(reader), watched_{snapshot_of(x)} {
    for (Index& index : source_.indices) {
      if (index.kind() == Index::Kind::tensor) index = watched_.emplace_back(alias(index.tensor()));
    }
  }
  ~Read() { stop_watching(); }
  Read(const Read&) = delete;
  Read& operator=(const Read&) = delete;

  /// Undefined after `finish`.
  SelectionSource source() {
    const std::lock_guard lock(mutex_);
    return source_;
  }
  TensorList watched() const { return watched_; }

  /// From now on only `result` reads. Another thread's `wait_all` may be doing so, or be about to.
  void discard() {
    const std::lock_guard lock(mutex_);
    is_discarded_ = true;
    stop_watching();
  }

  void run() override {
    const std::unique_lock lock = take_lock();
    if (!is_discarded_ && !error_) read();
  }

  const TensorImpl& result() {
    const std::unique_lock lock = take_lock();
    if (error_) std::rethrow_exception(error_);
    read();
    return current(result_);
  }

  /// Reads, and lets go of the source as a first use does.
  void finish() {
    run();
    const std::lock_guard lock(mutex_);
    if (!result_.defined()) return;
    source_ = {};
    watched_.clear();
  }

  struct Finisher final : fusion::DeferredRead {
    explicit Finisher(Read& read) : read(read) {}
    void run() override { read.finish(); }

    Read& read;
  } finisher{*this};

 private:
  void stop_watching() const { fusion::unwatch(*this, watched_); }

  std::unique_lock<std::mutex> take_lock() {
    // An allocation would otherwise run that read, which may be this one, under the lock.
    fusion::run_latest_read();
    return std::unique_lock(mutex_);
  }

  void read() {
    if (result_.defined()) return;
    const GradMode records(true);
    const NoCalledOp no_op;
    try {
      result_ = reader_(watched_[0], source_.indices);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error&) {
      // It would fail again, at every write to the source.
      error_ = std::current_exception();
      stop_watching();
      throw;
    }
    stop_watching();
  }

  SelectionSource source_;
  SelectionReader reader_;
  /// The source as it was, and then the tensors among the indices.
  std::vector<Tensor> watched_;
  std::mutex mutex_;
  Tensor result_;
  std::exception_ptr error_;
  bool is_discarded_ = false;
};

class UnreadImpl final : public TensorImpl {
 public:
  explicit UnreadImpl(std::shared_ptr<Read> read) : read_(std::move(read)) { is_unread = true; }

  /// Null once it has been read.
  std::shared_ptr<Read> pending_read() {
    const std::lock_guard lock(mutex_);
    return read_;
  }

  void read() override {
    const std::lock_guard lock(mutex_);
    if (!read_) return;
    const TensorImpl& result = read_->result();
    static_cast<View&>(*this) = result;
    storage = result.storage;
    entry = result.entry;
    output = result.output;
    read_.reset();
    is_unread.store(false, std::memory_order_release);
  }

 private:
  void destroy() noexcept override { delete this; }

  std::mutex mutex_;
  std::shared_ptr<Read> read_;
};

}  // namespace

Tensor unread_selection(const Tensor& x, std::span<const Index> indices, SelectionReader reader,
                        bool may_wait) {
  auto read = std::make_shared<Read>(x, indices, reader);
  // The line that an error names is that of the read.
  if (!may_wait || records_lines() || !fusion::watch(read, read->watched())) read->run();
  if (!is_tracked(x) && !engine::is_in_scope()) fusion::set_latest_read({read, &read->finisher});
  return handle_to(Ref<TensorImpl>::adopt(new UnreadImpl(std::move(read))));
}

SelectionSource source_of(const Tensor& selection, bool is_discarded) {
  // It may have been moved from, or rebound as a plain Tensor.
  auto* impl = selection.defined() ? dynamic_cast<UnreadImpl*>(&known_impl(selection)) : nullptr;
  const std::shared_ptr<Read> read = impl != nullptr ? impl->pending_read() : nullptr;
  SelectionSource source = read ? read->source() : SelectionSource();
  if (!source.tensor.defined()) {
    fail(
        "index_put_: this selection has been read, so it is a copy and the write would be lost; "
        "assign to the [] itself, as in X[mask] = value");
  }
  if (is_discarded && impl->owners() == 1) read->discard();
  return source;
}

}  // namespace spool::detail
