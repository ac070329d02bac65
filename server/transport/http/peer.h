#pragma once

#include <span>

#include "http/site_rules.h"
#include "server/call.h"
#include "server/web_peer.h"

namespace tensorslice::server {

// Joins one call to one exchange.
class HttpPeer final : private WebPeer {
 public:
  // Call it in the exchange's handler. The references must outlive the exchange.
  static void StartCall(Resources& resources, const Route& route, const SiteRules& rules,
                        HttpExchange& exchange, HttpTarget target);

 private:
  HttpPeer(const SiteRules& rules, HttpExchange& exchange, HttpTarget target)
      : rules_(rules), exchange_(exchange), target_(std::move(target)) {}
  virtual ~HttpPeer() = default;

  std::string_view Header(std::string_view name) const override { return exchange_.Header(name); }
  std::string Address() const override { return exchange_.Address(); }
  absl::Time Deadline() const override { return absl::InfiniteFuture(); }
  absl::Status Cancellation() const override;
  void Read(grpc::ByteBuffer& /*message*/) override { std::abort(); }
  void Write(const grpc::ByteBuffer& message, bool asks_for_range) override;
  void Finish(const absl::Status& status, const grpc::ByteBuffer* last) override;
  void Cancel() override { exchange_.Abort(); }
  void SendHeartbeat() override {}  // The head must wait for the outcome.

  const HttpTarget& target() const override { return target_; }
  bool wants_body() const override { return exchange_.Method() != "HEAD"; }
  void SetHead(HttpHead head) override;
  void DenyAbsence() override { denies_absence_ = true; }

  // Returns the part of the body's next bytes that the client wants, and begins the reply if it is
  // time.
  std::span<const std::byte> Prepare(const grpc::ByteBuffer& message, bool is_last);
  void Begin();

  const SiteRules& rules_;
  HttpExchange& exchange_;
  const HttpTarget target_;
  Call* call_ = nullptr;
  HttpHead head_;
  bool has_begun_ = false;
  bool denies_absence_ = false;
  ByteRange wanted_{0, INT64_MAX};  // Counted from the next byte that the call writes.
  grpc::Slice sending_;
};

}  // namespace tensorslice::server
