#pragma once

#include <curl/curl.h>

#include <chrono>

#include "io/file.h"

namespace tensorslice::remote {

// Moves libcurl's transfers as their sockets become ready. Its own loop would visit every transfer
// for each event. One thread uses the loop, and any may wake it.
class CurlLoop {
 public:
  using Clock = std::chrono::steady_clock;

  explicit CurlLoop(long max_idle_connections);
  CurlLoop(const CurlLoop&) = delete;
  CurlLoop& operator=(const CurlLoop&) = delete;
  ~CurlLoop() { curl_multi_cleanup(multi_); }

  CURLM* multi() const { return multi_; }

  // Waits for events or for Wake, but not past `latest`, and handles what has come.
  void Turn(Clock::time_point latest);
  void Wake() const;

 private:
  void Watch(curl_socket_t socket, int wanted) const;

  const io::File epoll_;
  const io::File doorbell_;
  CURLM* multi_ = nullptr;
  Clock::time_point timeout_ = Clock::time_point::max();  // When libcurl wants to be called.
};

}  // namespace tensorslice::remote
