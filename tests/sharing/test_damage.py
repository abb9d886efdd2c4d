"""A damaged, foreign, oversized or newer file gets an error that names it."""

import contextlib
import json
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmcstats import CMCError, load
from cmcstats.sharing import file
from tests.sharing.cases import FROZEN

TEXT = (FROZEN / "cost.format-1.json").read_text()
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e308, 1e308) | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["part", "map", "floats", "shape", "dtype"]), inner)
    ),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("damage") / "sent.json"


def with_parts(parts):
    """As if the damage had been done before the checksum."""
    return json.dumps(json.loads(TEXT) | {"parts": parts, "sha256": file.checksum(parts)}).encode()


def doubling(length):
    """A short file whose last part would take 2 ** length steps."""
    means = [{"kind": "Mean", "models": [{"part": place}] * 2} for place in range(length)]
    return [{"kind": "Constant", "value": 0}, *means]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(b"", "is not JSON", id="empty"),
        pytest.param(pickle.dumps([1]), "a pickle is not one", id="pickle"),
        pytest.param(b"[" * 100_000, "is not JSON", id="deep"),
        pytest.param(b'{"format": 1}', "no cmcstats model", id="foreign"),
        pytest.param(TEXT[:-100].encode(), "cut short", id="cut"),
        pytest.param(TEXT.replace("East", "West").encode(), "was edited", id="edited"),
        pytest.param(TEXT.replace('"format":1', '"format":2').encode(), "newer", id="newer"),
        pytest.param(with_parts([{"kind": "system"}]), "newer", id="unknown kind"),
        pytest.param(with_parts([]), "damaged", id="no parts"),
        pytest.param(with_parts(doubling(1)), "damaged", id="no model"),
        pytest.param(with_parts([{"kind": "Mean", "models": [{"part": 0}]}]), "damaged", id="loop"),
    ],
)
def test_the_error_names_the_file_and_the_cause(path, content, message):
    path.write_bytes(content)
    with pytest.raises(CMCError, match=f"sent.json.*{message}"):
        load(path)


def test_a_file_past_a_limit_is_refused(path, monkeypatch):
    path.write_bytes(with_parts(doubling(60)))
    with pytest.raises(CMCError, match="damaged") as caught:
        load(path)
    assert "nested too deeply" in str(caught.value.__cause__)
    monkeypatch.setattr(file, "MOST_BYTES", 100)
    with pytest.raises(CMCError, match=r"sent\.json.* is over"):
        load(path)
    with pytest.raises(CMCError, match="is a folder"):
        load(path.parent)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_editors_layout_does_no_harm(path, encoding):
    path.write_text(json.dumps(json.loads(TEXT), indent=1), encoding, newline="\r\n")
    assert load(path).nobs == 401


@settings(max_examples=60)
@given(st.integers(0, len(TEXT) - 1), st.integers(0, 3), st.binary(max_size=3))
def test_changed_bytes_are_refused_or_change_nothing(path, start, length, inserted):
    path.write_bytes(TEXT[:start].encode() + inserted + TEXT[start + length :].encode())
    with contextlib.suppress(CMCError):
        load(path)
        assert json.loads(path.read_bytes()) == json.loads(TEXT)


@settings(max_examples=50)
@given(st.data())
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_changed_parts_give_a_model_or_our_own_error(path, data):
    parts = json.loads(TEXT)["parts"]
    part = parts[data.draw(st.integers(0, len(parts) - 1))]
    part[data.draw(st.sampled_from(list(part)))] = data.draw(ANY_JSON)
    path.write_bytes(with_parts(parts))
    try:
        outcome = repr(load(path))
    except CMCError as error:
        outcome = str(error)
    assert outcome.startswith(("<FittedModel", repr(str(path))))
