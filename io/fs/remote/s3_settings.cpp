#include <spool/io/fs/local.h>
#include <spool/io/fs/remote/s3_settings.h>
#include <spool/io/fs/remote/url.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>
#include <unistd.h>

#include <algorithm>
#include <map>

namespace spool::detail::io {
namespace {

/// A setting that is indented under another is named "outer.inner".
using Section = std::map<std::string, std::string>;
using Sections = std::map<std::string, Section>;

std::string first_of(std::initializer_list<std::string> values) {
  for (const std::string& value : values) {
    if (!value.empty()) return value;
  }
  return "";
}

/// A comment starts a line or follows a blank.
std::string_view without_comment(std::string_view line) {
  std::size_t mark = line.find_first_of("#;");
  while (mark != std::string::npos && mark > 0 && line[mark - 1] != ' ' && line[mark - 1] != '\t') {
    mark = line.find_first_of("#;", mark + 1);
  }
  return line.substr(0, mark);
}

Sections parse_ini(std::string_view text) {
  if (text.starts_with("\uFEFF")) text.remove_prefix(3);
  Sections sections;
  Section* section = nullptr;
  std::string outer;
  std::size_t outer_indent = 0;
  while (!text.empty()) {
    const std::string_view whole = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(std::min(whole.size() + 1, text.size()));
    const std::string_view line = trim(without_comment(whole));
    if (line.starts_with('[')) {
      section = &sections[std::string(trim(line.substr(1, line.find(']') - 1)))];
      outer.clear();
    } else if (const std::size_t equals = line.find('=');
               equals != std::string::npos && section != nullptr) {
      const std::string key = fold_case(trim(line.substr(0, equals)));
      const std::string_view value = trim(line.substr(equals + 1));
      const std::size_t indent = whole.find_first_not_of(" \t");
      if (!outer.empty() && indent > outer_indent) {
        (*section)[outer + key] = value;
      } else {
        (*section)[key] = value;
        outer = value.empty() ? key + "." : "";
        outer_indent = indent;
      }
    }
  }
  return sections;
}

/// A missing file is an empty one.
Sections read_ini(const char* variable, const char* usual_path) {
  std::string path = first_of({environment(variable), usual_path});
  if (path.starts_with("~/")) path.replace(0, 1, environment("HOME"));
  if (::access(path.c_str(), F_OK) != 0) return {};
  const auto file = open_local_source(path);
  constexpr int64_t max_bytes_from_pipe = 1 << 20;
  std::string text(file->size().value_or(max_bytes_from_pipe), '\0');
  text.resize(file->read_up_to(text.data(), std::ssize(text)));
  return parse_ini(text);
}

/// A profile's sections in the two files.
struct Profile {
  explicit Profile(const std::string& context) {
    Sections credentials_file = read_ini("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials");
    Sections config_file = read_ini("AWS_CONFIG_FILE", "~/.aws/config");
    std::string title = "profile " + name;
    if (name == "default" && !config_file.contains(title)) title = name;
    if (name != "default" && !credentials_file.contains(name) && !config_file.contains(title)) {
      fail(
          "{}: the profile {} is in neither AWS's credentials file nor its config file; correct "
          "AWS_PROFILE",
          context, shown(name));
    }
    credentials = credentials_file[name];
    config = config_file[title];
    services = config_file["services " + get("services")];
  }

  std::string get(const std::string& key) { return first_of({credentials[key], config[key]}); }

  std::string name =
      first_of({environment("AWS_PROFILE"), environment("AWS_DEFAULT_PROFILE"), "default"});
  Section credentials;
  Section config;
  Section services;
};

/// All three come from one place, since a token fits only the key that it was issued with.
void read_credentials(S3Settings& settings, Profile& profile, const std::string& context) {
  const auto take = [&](Section section, const char* where) {
    settings.key_id = trim(section["aws_access_key_id"]);
    settings.secret_key = trim(section["aws_secret_access_key"]);
    if (settings.key_id.empty() != settings.secret_key.empty()) {
      fail("{}: {} has only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; give both", context,
           where);
    }
    if (settings.key_id.empty()) return false;
    settings.session_token = trim(section["aws_session_token"]);
    if ((settings.key_id + settings.secret_key + settings.session_token).find_first_of("\r\n") !=
        std::string::npos) {
      fail("{}: the credentials in {} hold a line break; remove it", context, where);
    }
    return true;
  };
  const auto refuse_if_set = [&](const char* key) {
    if (profile.get(key).empty()) return;
    fail(
        "{}: the profile {} has {}, and spool reads only stored keys; export them with `aws "
        "configure export-credentials --format env`",
        context, shown(profile.name), key);
  };

  if (take({{"aws_access_key_id", environment("AWS_ACCESS_KEY_ID")},
            {"aws_secret_access_key", environment("AWS_SECRET_ACCESS_KEY")},
            {"aws_session_token", environment("AWS_SESSION_TOKEN")}},
           "the environment")) {
    return;
  }
  refuse_if_set("role_arn");  // keys beside it are another identity's
  if (take(profile.credentials, "AWS's credentials file")) return;
  if (take(profile.config, "AWS's config file")) return;
  for (const char* key : {"sso_session", "sso_start_url", "credential_process"}) refuse_if_set(key);
}

/// Does not quote it, since it may hold a password.
void check_endpoint(const std::string& endpoint, const std::string& context) {
  if (!(endpoint.starts_with("http://") || endpoint.starts_with("https://")) ||
      !is_alphanumeric(endpoint.substr(endpoint.find("://") + 3), "._-:[]/")) {
    fail(
        "{}: AWS_ENDPOINT_URL, or a profile's endpoint_url, must read https://HOST[:PORT] or "
        "http://HOST[:PORT], with no user, password or query",
        context);
  }
}

}  // namespace

bool is_region(std::string_view text) { return text.size() < 64 && is_alphanumeric(text, "-_"); }

S3Settings S3Settings::read(const std::string& context) {
  Profile profile(context);
  S3Settings settings;
  read_credentials(settings, profile, context);

  settings.region = first_of({environment("AWS_REGION"), environment("AWS_DEFAULT_REGION"),
                              profile.get("region"), "us-east-1"});
  if (!is_region(settings.region)) {
    fail("{}: {} is no region's name; correct AWS_REGION", context, shown(settings.region));
  }
  settings.endpoint = first_of({environment("AWS_ENDPOINT_URL_S3"), environment("AWS_ENDPOINT_URL"),
                                profile.services["s3.endpoint_url"], profile.get("s3.endpoint_url"),
                                profile.get("endpoint_url")});
  if (!settings.endpoint.empty()) {
    settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
    check_endpoint(settings.endpoint, context);
  }
  settings.addressing_style = profile.get("s3.addressing_style");

  settings.http = HttpOptions::from_environment();
  settings.http.attempts = positive_setting(
      "AWS_MAX_ATTEMPTS", first_of({environment("AWS_MAX_ATTEMPTS"), profile.get("max_attempts")}),
      settings.http.attempts);
  settings.http.ca_bundle = first_of({environment("AWS_CA_BUNDLE"), profile.get("ca_bundle")});
  return settings;
}

std::string S3Settings::object_url(const std::string& bucket, const std::string& key) const {
  std::string url = !endpoint.empty() ? endpoint
                                      : fmt::format("https://s3.{}.amazonaws.com{}", region,
                                                    region.starts_with("cn-") ? ".cn" : "");
  // A wildcard certificate covers one label, so a bucket with dots goes in the path.
  const bool is_label = is_alphanumeric(bucket, "-") && fold_case(bucket) == bucket;
  if (is_label && (endpoint.empty() ? addressing_style != "path" : addressing_style == "virtual")) {
    url.insert(url.find("://") + 3, bucket + ".");
  } else {
    url += "/" + bucket;
  }
  return url + "/" + percent_encode(key, "/");
}

}  // namespace spool::detail::io
