#pragma once

#include <spool/io/fs/remote/http.h>
#include <spool/io/fs/remote/s3_settings.h>
#include <spool/io/fs/remote/url.h>

#include <functional>
#include <string>
#include <string_view>

namespace spool::detail::io {

/// Signed requests about one object. Threads may share it once the first has returned.
class S3Client {
 public:
  explicit S3Client(const RemotePath& object);

  const std::string& name() const { return object_.text; }

  /// Sends `request`, with retries. `query` is encoded and sorted, since libcurl signs it as it is.
  /// A 2xx reply that holds an error, or for which `is_whole` is false, is a failure.
  Reply send(Request request, const std::string& query = "",
             const std::function<bool(const Reply&)>& is_whole = {});
  /// What went wrong and the remedy, without any secret that the server echoed.
  std::string explain(const Reply& reply) const;

 private:
  Reply attempt(const Request& request) const;
  std::string redact(std::string text) const;

  RemotePath object_;
  S3Settings settings_;
  HttpClient http_;
  bool knows_region_ = false;
};

/// The text at a path such as "Error/Code" in the reply's XML, or an empty string.
std::string xml_text(const Reply& reply, const char* path);

}  // namespace spool::detail::io
