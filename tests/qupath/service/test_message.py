"""The encoding of messages. `MessageTest.java` tests Java's side against the same `WIRE_SAMPLE`."""

from pathlib import Path

import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st

from histobridge.qupath.service.message import Message, Numbers, Record, Shape

WIRE_SAMPLE = Path(__file__).parents[3] / "extension/bridge/src/test/resources/histobridge/bridge/message.hex"

finite_floats = st.floats(allow_nan=False, allow_infinity=False)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | finite_floats | st.text(),
    lambda children: st.lists(children, max_size=4) | st.dictionaries(st.text(), children, max_size=4),
    max_leaves=8,
)
points = st.tuples(finite_floats, finite_floats)


class SampleRecord(Record):
    text: str
    numbers: Numbers
    shape: Shape | None = None


@given(st.dictionaries(st.text(), json_values, max_size=4), st.lists(st.binary(), max_size=4))
def test_values_and_bytes_round_trip(values, arrays):
    assert Message.decode(Message(values, arrays).encode()) == Message(values, arrays)


@given(st.lists(st.floats()), st.lists(points, min_size=4, max_size=12), st.integers(0, 7))
def test_numbers_and_shapes_round_trip_exactly_at_any_alignment(numbers, vertices, padding_length):
    record = SampleRecord(text=" " * padding_length, numbers=numbers, shape=shapely.Polygon(vertices))
    decoded = SampleRecord.from_message(Message.decode(record.to_message().encode()))
    assert decoded.numbers.tobytes() == np.array(numbers, float).tobytes()
    assert shapely.equals_identical(decoded.shape, record.shape)


def test_wire_format_equals_that_of_java():
    record = SampleRecord(text='µm² "組織" 🔬\n', numbers=[0.1, -2e300, np.inf])
    assert record.to_message().encode() == bytes.fromhex(WIRE_SAMPLE.read_text())
