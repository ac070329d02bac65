#pragma once

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/impl/service_type.h>

#include <memory>
#include <string_view>

#include "server/resources.h"

namespace tensorslice::server {

// Returns an empty text if the call has no such header.
std::string_view HeaderOf(const grpc::ServerContextBase& context, std::string_view name);

std::unique_ptr<grpc::Service> MakeGrpcService(Resources& resources);

// The reflection service also gets, and refuses, every call that no other service has.
std::unique_ptr<grpc::CallbackGenericService> MakeReflectionService(Resources& resources);

}  // namespace tensorslice::server
