#pragma once

#include <spool/spool.h>
#include <tests/io/support.h>

#include <string>

struct Outcome {
  int code;
  std::string out;
  std::string err;
};

/// A folder in which the command runs.
class Shell : public Folder {
 public:
  /// Runs a line of the shell, in which `spool` is the command.
  Outcome run(const std::string& line) const;
  /// What a line prints, which must succeed.
  std::string output(const std::string& line) const;
  /// Checks the exit code, and that the message has these parts and no C++ in it.
  void check_fails(const std::string& line, int code,
                   std::initializer_list<const char*> parts) const;
};

/// The number that follows `label` in a report.
double number_after(const std::string& report, const std::string& label);
