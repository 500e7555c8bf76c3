// The profiler makes the text of a trace, and leaves the file to this layer.

#include <spool/io/fs/extensions.h>
#include <spool/io/fs/paths.h>
#include <spool/runtime/profiler/profiler.h>

namespace spool {

void Profiler::save_trace(const std::string& path) const {
  detail::io::check_extension(path, {".json", ".txt"}, "save a trace as .json");
  const std::string text = trace();
  const auto file = detail::io::open_sink(path);
  file->write(text);
  file->commit();
}

}  // namespace spool
