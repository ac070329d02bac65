// Prints the version of the server at argv[1], and a slice that it computed.
#include <tensorslice/client.h>

#include <array>
#include <iostream>

int main(int /*argc*/, char** argv) {
  using namespace tensorslice;
  const std::array<int32_t, 6> values = {0, 1, 2, 3, 4, 5};
  const auto view = TensorView::Make(DataType::kInt32, {2, 3}, std::as_bytes(std::span(values)));
  const Client client(argv[1]);
  const Tensor slice = client.Slice(view.value(), "::-1, ::2").value();
  std::cout << client.GetServerInfo().value().version;
  for (const int32_t value : slice.values<int32_t>()) std::cout << ' ' << value;
}
