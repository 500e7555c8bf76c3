#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace spool {

namespace detail {
struct Profile;
}

/// What one op cost in one pass, forward or backward.
struct ProfileRow {
  /// In a backward row, the op whose derivative was computed.
  std::string op;
  bool backward = false;
  /// The kernels that the op launched or, backward, the times that its rule ran.
  int64_t calls = 0;
  /// The time inside those kernels.
  double seconds = 0;
  /// The size of what they read and wrote.
  int64_t bytes = 0;
};

/// Times every kernel that any thread issues, from construction until `stop` or destruction. Each
/// member first waits for the work that an AsyncScope has queued.
class Profiler {
 public:
  [[nodiscard]] Profiler();
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  /// Ends the profile, which can still be read.
  void stop();
  /// A row for each op and pass, the costliest first.
  std::vector<ProfileRow> rows() const;
  /// The rows as aligned text, and their total beside the time that passed.
  std::string table() const;
  /// Writes each kernel's run as JSON in Chrome's trace format, which Perfetto opens too.
  void save_trace(const std::string& path) const;

 private:
  std::string trace() const;

  std::unique_ptr<detail::Profile> profile_;
};

}  // namespace spool
