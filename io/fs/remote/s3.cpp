#include <spool/io/fs/remote/ranged_source.h>
#include <spool/io/fs/remote/s3.h>
#include <spool/io/fs/remote/s3_client.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <pugixml.hpp>
#include <sstream>

namespace spool::detail::io {
namespace {

/// With an `etag`, only from that version of the object.
Reply get_range(S3Client& client, int64_t offset, std::span<char> target, const std::string& etag) {
  Request request{.target = target};
  request.headers = {fmt::format("Range: bytes={}-{}", offset, offset + std::ssize(target) - 1)};
  if (!etag.empty()) request.headers.push_back("If-Match: " + etag);
  return client.send(request, "", [](const Reply& reply) {
    return reply.received > 0 || (reply.status == 200 && reply.header("content-length") == "0");
  });
}

/// The size of the whole object, from a reply that must hold its bytes from `offset`.
int64_t object_size(const S3Client& client, const Reply& reply, int64_t offset) {
  if (!reply.ok()) fail("{}: cannot read it: {}", client.name(), client.explain(reply));
  const std::string range = reply.header("content-range");
  std::optional<int64_t> size;
  if (range.starts_with(fmt::format("bytes {}-", offset))) {
    size = parse_count(range.substr(range.find('/') + 1));
  } else if (range.empty() && reply.status == 200 && offset == 0) {
    size = parse_count(reply.header("content-length"));
  }
  if (!size || *size - offset < reply.received) {
    fail(
        "{}: the server did not send the range that was asked for, from byte {}; use one that "
        "honours the Range header",
        client.name(), offset);
  }
  return *size;
}

/// An object that fits in one part is a single PUT, and a larger one a multipart upload. Either way
/// S3 shows the new object only once it is whole.
class S3Sink final : public AtomicSink {
 public:
  explicit S3Sink(const RemotePath& object)
      : AtomicSink(object.text),
        client_(object),
        looks_like_folder_(object.path.ends_with('/') || object.path.ends_with('\\')) {}

  ~S3Sink() override {
    if (upload_.empty()) return;
    try {
      client_.send({.method = "DELETE"}, upload_);
    } catch (const std::exception&) {
      // The error that ended the save is the one to report.
    }
  }

  void commit() override {
    const Reply reply = upload_.empty() ? put_whole() : complete_upload();
    if (!reply.ok()) {
      if (!reply.in_doubt) refuse(reply);
      // A completion whose reply was lost has used up the upload, so its retry fails.
      const Reply head = client_.send({.method = "HEAD"});
      if (!head.ok() || head.header(save_id_header) != save_id_) {
        fail("{}: cannot write it: {}. The object is the old one, or else the whole new one",
             name(), client_.explain(reply));
      }
    }
    upload_.clear();
    if (looks_like_folder_) check_bytes_were_kept();
  }

 private:
  static constexpr const char* save_id_header = "x-amz-meta-spool-save";

  void append(std::string_view bytes) override {
    while (!bytes.empty()) {
      // A full part waits for another byte, so that the last one is never empty.
      if (std::ssize(part_) == s3_part_size(std::ssize(etags_))) upload_part();
      const std::size_t capacity = s3_part_size(std::ssize(etags_));
      const std::string_view piece = bytes.substr(0, capacity - part_.size());
      part_.reserve(capacity);
      part_ += piece;
      bytes.remove_prefix(piece.size());
    }
  }

  std::string marker() const { return fmt::format("{}: {}", save_id_header, save_id_); }

  Reply put_whole() {
    const MemorySource body(name(), part_);
    return client_.send({.method = "PUT", .headers = {marker()}, .body = &body});
  }

  void start_upload() {
    const auto id_in = [](const Reply& reply) {
      return xml_text(reply, "InitiateMultipartUploadResult/UploadId");
    };
    const Reply reply =
        client_.send({.method = "POST", .headers = {marker()}},
                     "uploads=", [&](const Reply& got) { return !id_in(got).empty(); });
    if (!reply.ok()) refuse(reply);
    upload_ = "uploadId=" + percent_encode(id_in(reply));
  }

  void upload_part() {
    if (upload_.empty()) start_upload();
    if (std::ssize(etags_) == max_s3_parts) {
      fail("{}: it needs more than S3's {} parts; save it as several files", name(), max_s3_parts);
    }
    const MemorySource body(name(), part_);
    const Reply reply = client_.send({.method = "PUT", .body = &body},
                                     fmt::format("partNumber={}&{}", etags_.size() + 1, upload_),
                                     [](const Reply& got) { return !got.header("etag").empty(); });
    if (!reply.ok()) refuse(reply);
    etags_.push_back(reply.header("etag"));
    part_.clear();
  }

  Reply complete_upload() {
    upload_part();
    pugi::xml_document document;
    pugi::xml_node list = document.append_child("CompleteMultipartUpload");
    list.append_attribute("xmlns") = "http://s3.amazonaws.com/doc/2006-03-01/";
    for (unsigned i = 0; i < etags_.size(); ++i) {
      pugi::xml_node part = list.append_child("Part");
      part.append_child("PartNumber").text() = i + 1;
      part.append_child("ETag").text() = etags_[i].c_str();
    }
    std::ostringstream xml;
    document.save(xml, "", pugi::format_raw);
    const MemorySource body(name(), xml.view());
    // S3 sends its 200 before it knows the outcome.
    return client_.send({.method = "POST", .body = &body}, upload_, [](const Reply& reply) {
      return reply.body.find("<CompleteMultipartUploadResult") != std::string::npos;
    });
  }

  /// Some servers take a key that ends in a slash for a folder, and drop its bytes in silence.
  void check_bytes_were_kept() {
    const Reply head = client_.send({.method = "HEAD"});
    if (head.ok() && head.header("content-length") == std::to_string(size())) return;
    fail("{}: the server took it for a folder, and may not have kept its bytes; add a file's name",
         name());
  }

  [[noreturn]] void refuse(const Reply& reply) const {
    fail("{}: cannot write it, and nothing was changed: {}", name(), client_.explain(reply));
  }

  S3Client client_;
  bool looks_like_folder_;
  std::string save_id_ = unique_id();
  /// The query that names the multipart upload, while there is one.
  std::string upload_;
  std::vector<std::string> etags_;
  std::string part_;
};

}  // namespace

std::unique_ptr<RandomAccessSource> open_s3_source(const RemotePath& object) {
  const auto client = std::make_shared<S3Client>(object);
  std::string start(RangedSource::first_block_size, '\0');
  const Reply first = get_range(*client, 0, start, "");
  start.resize(first.received);
  constexpr int range_not_satisfiable = 416;  // which from byte 0 means an empty object
  const int64_t size = first.status == range_not_satisfiable ? 0 : object_size(*client, first, 0);
  const std::string etag = first.header("etag");

  const auto fetch = [client, size, etag](int64_t offset, std::span<char> target) {
    if (etag.empty()) {
      fail(
          "{}: the server sends no ETag, so a change during the load would go unseen; copy the "
          "object to a local file",
          client->name());
    }
    const Reply reply = get_range(*client, offset, target, etag);
    // The reply's own ETag is checked too, in case the server ignores If-Match.
    if (reply.status == 404 || reply.status == 412 || reply.status == range_not_satisfiable ||
        (reply.ok() && reply.header("etag") != etag) ||
        object_size(*client, reply, offset) != size) {
      refuse_changed_file(client->name());
    }
    return reply.received;
  };
  return std::make_unique<RangedSource>(object.text, size, fetch, std::move(start));
}

std::unique_ptr<AtomicSink> open_s3_sink(const RemotePath& object) {
  return std::make_unique<S3Sink>(object);
}

}  // namespace spool::detail::io
