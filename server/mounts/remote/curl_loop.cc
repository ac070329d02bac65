#include "curl_loop.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <span>

namespace tensorslice::remote {

CurlLoop::CurlLoop(long max_idle_connections)
    : epoll_(epoll_create1(EPOLL_CLOEXEC), "an epoll"),
      doorbell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "an eventfd") {
  curl_global_init(CURL_GLOBAL_DEFAULT);
  multi_ = curl_multi_init();
  const curl_socket_callback watch = [](CURL*, curl_socket_t socket, int wanted, void* self,
                                        void*) {
    static_cast<CurlLoop*>(self)->Watch(socket, wanted);
    return 0;
  };
  const curl_multi_timer_callback set_timer = [](CURLM*, long milliseconds, void* self) {
    static_cast<CurlLoop*>(self)->timeout_ =
        milliseconds < 0 ? Clock::time_point::max()
                         : Clock::now() + std::chrono::milliseconds(milliseconds);
    return 0;
  };
  curl_multi_setopt(multi_, CURLMOPT_MAXCONNECTS, max_idle_connections);
  curl_multi_setopt(multi_, CURLMOPT_SOCKETFUNCTION, watch);
  curl_multi_setopt(multi_, CURLMOPT_SOCKETDATA, this);
  curl_multi_setopt(multi_, CURLMOPT_TIMERFUNCTION, set_timer);
  curl_multi_setopt(multi_, CURLMOPT_TIMERDATA, this);
  Watch(doorbell_.descriptor(), CURL_POLL_IN);
}

void CurlLoop::Watch(curl_socket_t socket, int wanted) const {
  epoll_event change{((wanted & CURL_POLL_IN) != 0 ? EPOLLIN : 0U) |
                         ((wanted & CURL_POLL_OUT) != 0 ? EPOLLOUT : 0U),
                     {.fd = socket}};
  if (wanted == CURL_POLL_REMOVE) {
    epoll_ctl(epoll_.descriptor(), EPOLL_CTL_DEL, socket, nullptr);
  } else if (epoll_ctl(epoll_.descriptor(), EPOLL_CTL_MOD, socket, &change) != 0) {
    epoll_ctl(epoll_.descriptor(), EPOLL_CTL_ADD, socket, &change);
  }
}

void CurlLoop::Turn(Clock::time_point latest) {
  const auto wait =
      std::chrono::ceil<std::chrono::milliseconds>(std::min(latest, timeout_) - Clock::now());
  std::array<epoll_event, 128> events{};
  const int count =
      epoll_wait(epoll_.descriptor(), events.data(), events.size(), std::max<int>(wait.count(), 0));
  int running = 0;
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    if (eventfd_t rings = 0; event.data.fd == doorbell_.descriptor()) {
      eventfd_read(doorbell_.descriptor(), &rings);
      continue;
    }
    const int ready =
        ((event.events & (EPOLLIN | EPOLLHUP | EPOLLERR)) != 0 ? CURL_CSELECT_IN : 0) |
        ((event.events & EPOLLOUT) != 0 ? CURL_CSELECT_OUT : 0);
    curl_multi_socket_action(multi_, event.data.fd, ready, &running);
  }
  if (Clock::now() < timeout_) return;
  // libcurl does not name the same time twice, so it is asked again if it was called too early.
  timeout_ = Clock::time_point::max();
  curl_multi_socket_action(multi_, CURL_SOCKET_TIMEOUT, 0, &running);
  if (long milliseconds = 0;
      curl_multi_timeout(multi_, &milliseconds) == CURLM_OK && milliseconds >= 0)
    timeout_ = Clock::now() + std::chrono::milliseconds(milliseconds);
}

void CurlLoop::Wake() const { eventfd_write(doorbell_.descriptor(), 1); }

}  // namespace tensorslice::remote
