# Streams a slice of any size through a generated client. Its type and shape go to standard error,
# and its dense, row-major, little-endian bytes to standard output. From the repository's root:
#
#   protoc -Iproto --ruby_out=DIR --grpc_out=DIR \
#     --plugin=protoc-gen-grpc="$(command -v grpc_ruby_plugin)" proto/tensorslice/v1/*.proto
#   ruby -I DIR examples/ruby/slice.rb localhost:50051 scans/a '10:74, ::2, -1' > patch.bin
require "tensorslice/v1/compute_services_pb"

abort "usage: slice.rb ADDRESS NAME INDEX" unless ARGV.size == 3
address, name, index = ARGV

client = Tensorslice::V1::ComputeService::Stub.new(address, :this_channel_is_insecure)
request = Tensorslice::V1::StreamRequest.new(
  batch: { sources: [{ stored: { name: name } }], operations: [{ index_text: index }] }
)

$stdout.binmode
begin
  client.stream(request).each do |reply|
    reply.manifest&.results&.each { |result| warn "#{result.data_type} #{result.shape.to_a}" }
    $stdout.write(reply.chunk.data) if reply.chunk
  end
rescue GRPC::BadStatus => e # The bytes are whole only if this does not happen.
  abort e.details
end
