#include <pwd.h>
#include <spool/io/fs/local.h>
#include <spool/io/fs/remote/http.h>
#include <spool/io/fs/remote/ranged_source.h>
#include <spool/io/fs/remote/webhdfs.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

namespace spool::detail::io {
namespace {

/// A string, a number or a boolean as text, or an empty string if the reply has none there.
std::string json_text(const Reply& reply, std::initializer_list<const char*> path) {
  const auto document = nlohmann::json::parse(reply.body, nullptr, false);
  const nlohmann::json* value = &document;
  for (const char* key : path) {
    if (!value->is_object() || !value->contains(key)) return "";
    value = &(*value)[key];
  }
  if (value->is_boolean()) return value->get<bool>() ? "true" : "false";
  if (value->is_number_integer()) return std::to_string(value->get<int64_t>());
  return value->is_string() ? value->get<std::string>() : "";
}

std::string exception_in(const Reply& reply) {
  return json_text(reply, {"RemoteException", "exception"});
}

std::string explain(const Reply& reply) {
  constexpr std::string_view check_address =
      "check that the URL has the NameNode's HTTP port, usually 9870, and that the DataNodes can "
      "be reached";
  if (reply.status == 401) {
    return reply.summary() +
           "; the cluster asks for authentication, and spool does not support Kerberos, so copy "
           "the file with `hdfs dfs`";
  }
  const std::string exception = exception_in(reply);
  if (exception.empty()) return fmt::format("{}; {}", reply.summary(), check_address);
  const std::string message = json_text(reply, {"RemoteException", "message"});
  return fmt::format("{} {} ({}); {}", reply.summary(), one_line(exception, 80),
                     one_line(without_queries(message.substr(0, message.find('\n'))), 300),
                     exception == "AccessControlException" ? "check the user, or HADOOP_USER_NAME"
                     : exception == "StandbyException"     ? "name the active NameNode"
                     : reply.transient                     ? "try again later"
                                                           : "check the path");
}

/// Some versions of Hadoop decode a path twice, and so take a%20b for "a b". This is that other
/// path, if there is one.
std::optional<std::string> misread(const std::string& path) {
  std::string other = percent_decode(path);
  if (other == path) return {};
  return other;
}

/// As Hadoop's own client chooses it.
std::string user_name(const RemotePath& file) {
  if (!file.user.empty()) return file.user;
  if (std::string user = environment("HADOOP_USER_NAME"); !user.empty()) return user;
  passwd entry{};
  passwd* found = nullptr;
  char strings[16384];
  ::getpwuid_r(::geteuid(), &entry, strings, sizeof strings, &found);
  return found != nullptr ? found->pw_name : "";
}

struct FileStatus {
  int64_t length;
  /// Octal.
  std::string permission;
  /// A rename keeps it, and any write changes it.
  std::string version;
};

class HdfsClient {
 public:
  explicit HdfsClient(RemotePath file)
      : file_(std::move(file)), http_(name(), HttpOptions::from_environment()) {
    file_.user = user_name(file_);
  }

  const std::string& name() const { return file_.text; }
  const std::string& path() const { return file_.path; }

  /// With retries, each from the NameNode, which may then choose another DataNode.
  Reply send(const std::string& path, const std::string& operation, Request request = {}) const {
    const Request first{.method = request.method,
                        .url = webhdfs_url(file_, path, operation),
                        .target = request.target};
    return http_.retry([&] {
      Reply reply = http_.send(first);
      request.url = reply.header("location");
      if (reply.status / 100 == 3 &&
          (request.url.starts_with("http://") || request.url.starts_with("https://"))) {
        reply = http_.send(request);
      }
      const std::string exception = exception_in(reply);
      reply.transient |= exception == "RetriableException" || exception == "SafeModeException";
      return reply;
    });
  }

  /// Nothing if there is no such file. `verb` is what an error says cannot be done.
  std::optional<FileStatus> status(const std::string& path, const char* verb) const {
    const Reply reply = send(path, "GETFILESTATUS");
    if (exception_in(reply) == "FileNotFoundException") return {};
    const auto field = [&](const char* key) { return json_text(reply, {"FileStatus", key}); };
    const std::optional<int64_t> length = parse_count(field("length"));
    if (!reply.ok() || !length) fail("{}: cannot {} it: {}", name(), verb, explain(reply));
    if (field("type") == "DIRECTORY") {
      fail("{}: cannot {} it: it is a folder; name a file", name(), verb);
    }
    return FileStatus{*length, field("permission"),
                      fmt::format("{} {} {}", field("fileId"), field("modificationTime"), *length)};
  }

  bool has_version(const std::string& version, const char* verb) const {
    const std::optional<FileStatus> now = status(path(), verb);
    return now && now->version == version;
  }

 private:
  RemotePath file_;
  HttpClient http_;
};

/// Uploads a draft beside the target, and renames it. The bytes first go to a local scratch file,
/// so that the upload is one request that can be repeated: a failed APPEND could not be.
class HdfsSink final : public AtomicSink {
 public:
  explicit HdfsSink(const RemotePath& file)
      : AtomicSink(file.text), client_(file), old_(client_.status(file.path, "write")) {}

  ~HdfsSink() override {
    if (draft_.empty()) return;
    try {
      client_.send(draft_, "DELETE", {.method = "DELETE"});
      if (const auto other = misread(draft_)) client_.send(*other, "DELETE", {.method = "DELETE"});
    } catch (const std::exception&) {
      // The error that ended the save is the one to report.
    }
  }

  void commit() override {
    rename_draft(upload_draft());
    draft_.clear();
  }

 private:
  void append(std::string_view bytes) override { scratch_.write(bytes); }

  FileStatus upload_draft() {
    const std::string& path = client_.path();
    draft_ = fmt::format("{}.spool-{}.tmp", path.substr(0, path.rfind('/') + 1), unique_id());
    std::string create = "CREATE&overwrite=true";
    if (old_ && !old_->permission.empty()) {
      create += "&permission=" + percent_encode(old_->permission);
    }
    const auto body = scratch_.read_back();
    const Reply reply = client_.send(draft_, create, {.method = "PUT", .body = body.get()});
    if (!reply.ok()) refuse(explain(reply));
    const std::optional<FileStatus> draft = client_.status(draft_, "write");
    if (!draft && misread(draft_)) refuse("the server misreads a % in a folder's name; rename it");
    if (!draft || draft->length != size()) {
      refuse(fmt::format("HDFS holds {} of its {} bytes; save it again", draft ? draft->length : 0,
                         size()));
    }
    return *draft;
  }

  void rename_draft(const FileStatus& draft) {
    // With OVERWRITE the NameNode replaces the old file in one step.
    const Reply reply = client_.send(
        draft_,
        "RENAME&renameoptions=OVERWRITE&destination=" + percent_encode("/" + client_.path()),
        {.method = "PUT"});
    if (reply.ok() && (reply.body.empty() || json_text(reply, {"boolean"}) == "true")) return;
    const std::string reason =
        reply.ok()
            ? "the server did not rename the draft; check the folder's permissions, and that "
              "the URL names a NameNode and not a gateway"
            : explain(reply);
    if (!reply.in_doubt) refuse(reason);
    // A rename whose reply was lost has moved the draft, so its retry fails.
    if (client_.has_version(draft.version, "confirm the save of")) return;
    fail("{}: cannot write it: {}. The file is the old one, or else the whole new one", name(),
         reason);
  }

  [[noreturn]] void refuse(const std::string& reason) const {
    fail("{}: cannot write it, and nothing was changed: {}", name(), reason);
  }

  HdfsClient client_;
  std::optional<FileStatus> old_;
  ScratchFile scratch_{name()};
  /// Its path, while it may exist.
  std::string draft_;
};

}  // namespace

std::string webhdfs_url(const RemotePath& file, const std::string& path,
                        const std::string& operation) {
  return fmt::format("http://{}:{}/webhdfs/v1/{}?op={}{}", file.host,
                     file.port.empty() ? "9870" : file.port, percent_encode(path, "/!$&'()*+,=@"),
                     operation, file.user.empty() ? "" : "&user.name=" + percent_encode(file.user));
}

std::unique_ptr<RandomAccessSource> open_hdfs_source(const RemotePath& file) {
  const auto client = std::make_shared<HdfsClient>(file);
  const std::optional<FileStatus> opened = client->status(file.path, "read");
  if (!opened) fail("{}: cannot read it: there is no such file; check the path", file.text);
  if (const auto other = misread(file.path); other && client->send(*other, "GETFILESTATUS").ok()) {
    fail("{}: some versions of Hadoop would send {} in its place; rename one of the two", file.text,
         shown(without_queries("/" + *other)));
  }

  const auto fetch = [client, version = opened->version](int64_t offset, std::span<char> target) {
    const Reply reply =
        client->send(client->path(), fmt::format("OPEN&offset={}&length={}", offset, target.size()),
                     {.target = target});
    // OPEN takes no condition, so the version is checked afterwards.
    if (!reply.transient && !client->has_version(version, "read")) {
      refuse_changed_file(client->name());
    }
    if (!reply.ok()) fail("{}: cannot read it: {}", client->name(), explain(reply));
    if (reply.received == 0 || reply.overflowed) {
      fail(
          "{}: the server did not send the range that was asked for, from byte {}; check that the "
          "URL names a NameNode",
          client->name(), offset);
    }
    return reply.received;
  };
  return std::make_unique<RangedSource>(file.text, opened->length, fetch);
}

std::unique_ptr<AtomicSink> open_hdfs_sink(const RemotePath& file) {
  return std::make_unique<HdfsSink>(file);
}

}  // namespace spool::detail::io
