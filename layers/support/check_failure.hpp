// Makes glog's CHECK and LOG(FATAL) throw std::runtime_error instead of aborting.
#pragma once

#include <glog/logging.h>

#include <sstream>
#include <stdexcept>

namespace caffe {

class CheckFailure {
 public:
  CheckFailure(const char*, int) {}
  template <typename CheckOpString>  // Its namespace depends on glog's version.
  CheckFailure(const char*, int, const CheckOpString& comparison) {
    message_ << "Check failed: " << *comparison.str_ << " ";
  }
  [[noreturn]] ~CheckFailure() noexcept(false) { throw std::runtime_error(message_.str()); }
  std::ostream& stream() { return message_; }

 private:
  std::ostringstream message_;
};

}  // namespace caffe

#undef COMPACT_GOOGLE_LOG_FATAL
#define COMPACT_GOOGLE_LOG_FATAL ::caffe::CheckFailure(__FILE__, __LINE__)
#undef CHECK_OP
#define CHECK_OP(name, op, left, right) CHECK_OP_LOG(name, op, left, right, ::caffe::CheckFailure)

// For mistakes that users make: unlike CHECK, it quotes no C++.
#define REQUIRE(condition) LOG_IF(FATAL, !(condition))
