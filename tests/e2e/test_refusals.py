"""Bad requests get the documented code and details, and the server carries on."""

import numpy as np
import pytest
from stock import (
    arange,
    assert_same,
    batch,
    compute_pb,
    described,
    index,
    inline,
    operation_pb,
    refusal,
    store_pb,
    stored,
)

ARRAY = np.arange(12, dtype=np.int32).reshape(3, 4)
INVALID, RANGE, LIMIT = "INVALID_ARGUMENT", "OUT_OF_RANGE", "RESOURCE_EXHAUSTED"
ONE = {"int_value": 1}


@pytest.fixture(autouse=True)
def still_serving(client):
    yield
    assert_same(client.run([inline(ARRAY)], [index("::-1")])[0], ARRAY[::-1])


def every_call(client):
    def exchange(sources, operations):
        return client.exchange(sources, operations, b"")

    return [client.run, client.stream, exchange, client.validate]


@pytest.mark.parametrize(
    ("operation", "code", "reason", "text"),
    [
        (index(":, ::0"), INVALID, "ZERO_STEP", "axis 1"),
        (index((slice(0, 1, 0),)), INVALID, "ZERO_STEP", "axis 0"),
        (
            index("0, 4"),
            RANGE,
            "INDEX_OUT_OF_RANGE",
            "index 4 is out of range for axis 1 of length 4",
        ),
        (index((-(2**63),)), RANGE, "INDEX_OUT_OF_RANGE", "-9223372036854775808"),
        (index("[0, 3], :"), RANGE, "INDEX_OUT_OF_RANGE", "list entry 1"),
        (index("0, 0, 0"), INVALID, "INVALID_INDEX", "too many indices"),
        (index("..., ..."), INVALID, "INVALID_INDEX", "one ellipsis"),
        (index("[0, 1], [0, 1, 2]"), INVALID, "INVALID_INDEX", "broadcast"),
        (index(".reshape(5, -1)"), INVALID, "INVALID_SHAPE", "reshape"),
        (index("[:].flip()"), INVALID, "INDEX_SYNTAX", "character 5"),
        ({"steps": [{}]}, INVALID, "MALFORMED_MESSAGE", "step"),
        (index("1:x"), INVALID, "INDEX_SYNTAX", "character 3"),
        (index("\x1b[2J\n" + "é" * 9000), INVALID, "INDEX_SYNTAX", "\\x1b[2J\\x0a"),
        (index((None,) * 31), LIMIT, "LIMIT_EXCEEDED", "rank 33"),
        (index(":", source=1), INVALID, "MALFORMED_MESSAGE", "source 1 does not exist"),
        ({}, INVALID, "MALFORMED_MESSAGE", "kind is not set"),
        ({"index": {"terms": [{}]}}, INVALID, "MALFORMED_MESSAGE", "index term 0"),
        ({"strided_slice": {"begin": [0]}}, INVALID, "INVALID_INDEX", "end has 0 entries"),
        ({"arm_slice": {"starts": [4]}}, RANGE, "INDEX_OUT_OF_RANGE", "starts[0] is 4"),
        (arange(0, 5, 0, np.int32), INVALID, "ZERO_STEP", "delta"),
        (arange(0, 300, 1, np.uint8), INVALID, "INVALID_RANGE", "299"),
        (arange(0, float("nan"), 1, np.float32), INVALID, "INVALID_RANGE", "finite"),
        (arange(0, 2**62, 1, np.int64), INVALID, "INVALID_SHAPE", "overflows"),
        ({"range": {"start": ONE, "delta": ONE}}, INVALID, "MALFORMED_MESSAGE", "limit is not set"),
        (
            {"range": {"start": ONE, "limit": ONE, "delta": ONE, "data_type": 4, "like": 77}},
            INVALID,
            "MALFORMED_MESSAGE",
            "unknown framework 77",
        ),
    ],
)
def test_bad_operation(client, operation, code, reason, text):
    for call in every_call(client):
        found = refusal(call, [inline(ARRAY)], [index(":"), index("0"), operation, index("1")])
        assert (found.code, found.reason, found.operation) == (code, reason, 2)
        assert found.text.startswith("operation 2: ") and text in found.text


@pytest.mark.parametrize(
    ("operation", "stray"),
    [
        (index("0, -5"), (-5, 1, None)),
        (index((-(2**63),)), (-(2**63), 0, None)),
        (index("[0, 1], 4"), (4, 1, None)),
        (index(":, [0, 3, 4, 5]"), (4, 1, 2)),
        (index("[[0, 1], [2, -4]], :"), (-4, 0, 3)),
        (index(".T[:, [1, 3]]"), (3, 1, 1)),
        ({"arm_slice": {"starts": [0, 3]}}, (3, 0, 1)),
        (index("::0"), (None, None, None)),
    ],
)
def test_the_details_name_the_index_out_of_range(client, operation, stray):
    for call in every_call(client):
        found = refusal(call, [inline(ARRAY)], [index(":"), operation])
        assert (found.operation, found.index, found.axis, found.entry) == (1, *stray)


def tensor(data_type, shape, size):
    return {"tensor": {"data_type": data_type, "shape": shape, "data": bytes(size)}}


@pytest.mark.parametrize(
    ("source", "code", "reason", "text"),
    [
        (tensor(4, [2, 3], 23), INVALID, "SIZE_MISMATCH", "24 bytes, but 23"),
        (tensor(4, [], 5), INVALID, "SIZE_MISMATCH", "4 bytes, but 5"),
        (tensor(6, [2**32, 2**32], 0), INVALID, "INVALID_SHAPE", "overflows"),
        (tensor(5, [0, 2**61], 0), INVALID, "INVALID_SHAPE", "overflows"),
        (tensor(4, [2, -1], 0), INVALID, "INVALID_SHAPE", "axis 1 has the negative length -1"),
        (tensor(6, [1] * 33, 1), LIMIT, "LIMIT_EXCEEDED", "rank 33"),
        (tensor(99, [1], 1), INVALID, "UNSUPPORTED_TYPE", "unknown data_type 99"),
        (tensor(0, [1], 1), INVALID, "UNSUPPORTED_TYPE", "not set"),
        ({}, INVALID, "MALFORMED_MESSAGE", "kind is not set"),
        (stored("no/such"), "NOT_FOUND", "NOT_FOUND", "no/such"),
    ],
)
def test_bad_source(client, source, code, reason, text):
    for call in every_call(client):
        found = refusal(call, [inline(ARRAY), source], [index(":")])
        assert (found.code, found.reason, found.source) == (code, reason, 1)
        assert text in found.text


def methods():
    for module in (compute_pb, store_pb):
        for service in module.DESCRIPTOR.services_by_name.values():
            yield from (f"/{service.full_name}/{method.name}" for method in service.methods)


def send_raw(client, method, *messages):
    return list(client.channel.stream_stream(method)(iter(messages)))


@pytest.mark.parametrize("method", list(methods()))
def test_bytes_that_are_no_request(client, method):
    found = refusal(send_raw, client, method, b"\xff\xff\xff")
    assert (found.code, found.reason) == (INVALID, "MALFORMED_MESSAGE")
    assert "do not parse" in found.text

    field_1000 = b"\xc0\x3e\x01"
    found = refusal(send_raw, client, method, field_1000)
    assert (found.code, found.reason) == (INVALID, "MALFORMED_MESSAGE")
    assert "unknown field 1000" in found.text


def test_unknown_field_deep_in_a_request(client):
    operation = operation_pb.Operation(index={"terms": [{"slice": {}}]})
    operation.index.terms[0].slice.MergeFromString(b"\x48\x01")
    found = refusal(client.run, [inline(ARRAY)], [index(":"), operation])
    assert (found.code, found.operation) == (INVALID, 1)
    assert "unknown field 9 in tensorslice.v1.Slice" in found.text


def test_run_returns_all_that_fits_a_stock_client_and_names_stream_beyond(client):
    largest = 2**22 - 18  # The rest of the 4 MiB is framing.
    array = np.ones(largest + 1, np.uint8)
    [result] = client.run([inline(array)], [index(f":{largest - 2}")])
    assert result.size == largest - 2
    for operation in (index(f":{largest + 1}"), arange(0, 2**59, 1, np.int64)):
        found = refusal(client.run, [inline(array)], [operation])
        assert (found.code, found.reason) == (LIMIT, "RESULT_TOO_LARGE")
        assert "Stream" in found.text


def test_results_whose_total_size_overflows(client):
    found = refusal(client.stream, [], [arange(0, 2**59, 1, np.int64)] * 2)
    assert (found.code, found.reason) == (LIMIT, "LIMIT_EXCEEDED")


def test_a_spec_has_no_bytes_to_run_on(client):
    for call in (client.run, client.stream):
        found = refusal(call, [described(np.int8, [2])], [index(":")])
        assert (found.code, found.source) == (INVALID, 0)


@pytest.mark.parametrize("size", [48, 20 << 20], ids=["in memory", "spooled"])
@pytest.mark.parametrize(("excess", "text"), [(-1, "only"), (1, "more")])
def test_exchange_with_the_wrong_number_of_bytes(client, size, excess, text):
    found = refusal(
        client.exchange, [described(np.int8, [size])], [index("0")], bytes(size + excess)
    )
    assert (found.code, found.reason) == (INVALID, "SIZE_MISMATCH")
    assert f"take {size} bytes, but {text}" in found.text


def test_exchange_with_an_input_larger_than_the_disk(client):
    found = refusal(client.exchange, [described(np.int8, [2**60])], [index("0")], b"")
    assert (found.code, found.reason) == (LIMIT, "DISK_FULL")


def test_exchange_with_messages_out_of_order(client):
    first = compute_pb.ExchangeRequest(batch=batch([described(np.int8, [2])], [index(":")]))
    data = compute_pb.ExchangeRequest(data=b"ab")
    for messages in ([], [data], [first, first], [first, compute_pb.ExchangeRequest()]):
        found = refusal(lambda sent: list(client.compute.Exchange(iter(sent))), messages)
        assert (found.code, found.reason) == (INVALID, "MALFORMED_MESSAGE")


@pytest.mark.parametrize("offset", [-1, 49])
def test_resuming_outside_the_results(client, offset):
    found = refusal(list, client.open_stream([inline(ARRAY)], [index(":")], offset))
    assert (found.code, found.reason) == (INVALID, "INVALID_OFFSET")


def test_published_limits_are_enforced(client):
    limits = client.compute.GetServerInfo(compute_pb.GetServerInfoRequest()).limits
    source = inline(np.zeros(1, np.int8))
    for sources, operations in [
        ([source], [{}] * (limits.max_operations + 1)),
        ([{}] * (limits.max_sources + 1), []),
        ([source], [index(([0] * (limits.max_list_entries + 1),))]),
        ([stored("n" * (limits.max_name_bytes + 1))], []),
        ([inline(np.zeros(limits.max_request_bytes, np.int8))], []),
    ]:
        assert refusal(client.stream, sources, operations).code == LIMIT
