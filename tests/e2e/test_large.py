"""Results, inputs, batches and lists of the sizes that users bring."""

import numpy as np
import pytest
from programs import SANITIZED
from stock import Client, arange, assert_same, described, index, inline, random_array, refusal


@pytest.mark.skipif(SANITIZED, reason="too slow, and resident size is meaningless")
def test_5_gib_range_streams_in_bounded_memory(start_server):
    server = start_server()
    start, count = 2**32 - 1000, 5 * 2**30 // 8
    received = 0
    for reply in Client(server.address).open_stream(
        [], [arange(start, start + count * 7, 7, "i8")]
    ):
        assert reply.chunk.offset == received * 8
        values = np.frombuffer(reply.chunk.data, np.int64)
        first = start + received * 7
        assert np.array_equal(values, np.arange(first, first + len(values) * 7, 7))
        received += len(values)
    assert received == count
    assert server.status("VmHWM") < 200 * 1024


def test_resuming_at_any_byte(client):
    array = random_array(np.random.default_rng(0), np.complex128, (3, 2))
    operations = [arange(0, 3, 1, np.int8), index("::-1"), index("0:0"), arange(5, 9, 1, np.int32)]
    whole = b"".join(result.tobytes() for result in client.stream([inline(array)], operations))
    for offset in range(len(whole) + 1):
        [reply] = client.open_stream([inline(array)], operations, offset)
        assert len(reply.manifest.results) == 4
        assert reply.chunk.data == whole[offset:]
        assert reply.chunk.offset == offset or not reply.HasField("chunk")


def test_resuming_past_element_2_to_the_32(client):
    count = 2**32 + 100
    [reply] = client.open_stream([], [arange(0, count, 1, np.int64)], (count - 200) * 8)
    assert_same(np.frombuffer(reply.chunk.data, np.int64), np.arange(count - 200, count))


def test_exchange_spools_several_inputs_beside_an_inline_one(client):
    rng = np.random.default_rng(1)
    odd, empty = random_array(rng, np.uint8, (3,)), np.zeros((0, 2), np.float32)
    large, small = random_array(rng, np.float64, (3000, 1000)), random_array(rng, np.int16, (5,))
    sources = [described(a.dtype, a.shape) for a in (odd, empty, large)] + [inline(small)]
    operations = [index("::-2, 7::3", 2), index("::-1", 0), index("1:", 3), index(":", 1)]
    results = client.exchange(sources, operations, odd.tobytes() + large.tobytes(), 3_000_001)
    for result, wanted in zip(
        results, [large[::-2, 7::3], odd[::-1], small[1:], empty], strict=True
    ):
        assert_same(result, wanted)


def test_batch_of_65536_operations_keeps_its_order_and_fails_whole(client):
    rng = np.random.default_rng(2)
    # High rank makes the manifest span several messages.
    table = random_array(rng, np.int16, (500, 24) + (1,) * 20)
    rows = rng.integers(500, size=65536).tolist()
    operations = [index(f"{row}, ::-1") for row in rows]
    assert_same(np.stack(client.stream([inline(table)], operations)), table[rows, ::-1])

    operations[60000] = index("500")
    replies = client.open_stream([inline(table)], operations)
    assert refusal(next, replies).operation == 60000


def test_list_of_a_million_entries(client):
    rng = np.random.default_rng(3)
    table = random_array(rng, np.float16, (5000, 6))
    rows = rng.integers(-5000, 5000, size=1_000_000).tolist()
    [result] = client.stream([inline(table)], [index((rows, slice(4)))])
    assert_same(result, table[rows, :4])


def test_empty_batch(client):
    assert client.run([], []) == client.stream([], []) == client.exchange([], [], b"") == []
