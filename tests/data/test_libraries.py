"""What we rely on in formulaic and scikit-learn beyond their documented interfaces."""

import formulaic
import pandas as pd
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Token
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_eval
from sklearn.metrics import get_scorer, max_error

FRAME = pd.DataFrame({"a": [1.0, 2, 6], "s": ["x", "y", "z"]})


def test_the_tokeniser_keeps_a_call_whole_and_joins_operators():
    tokens = [(token.token, token.kind) for token in tokenize("y ~ -f(a + 1):b")]
    assert tokens == [
        ("y", Token.Kind.NAME),
        ("~-", Token.Kind.OPERATOR),
        ("f(a + 1)", Token.Kind.PYTHON),
        (":", Token.Kind.OPERATOR),
        ("b", Token.Kind.NAME),
    ]


def test_a_dot_stands_for_the_variables_in_the_context():
    parsed = formulaic.Formula.from_spec(".", context={"__formulaic_variables_available__": ["p"]})
    assert [(str(term), term.degree) for term in parsed] == [("1", 0), ("p", 1)]
    assert [term.factors[0].eval_method.value for term in parsed] == ["literal", "lookup"]


def test_a_stateful_transform_learns_into_the_state_and_reuses_it():
    state = {}
    stateful_eval("center(a)", {**TRANSFORMS, "a": FRAME["a"]}, {}, state, None)
    assert list(
        stateful_eval("center(a)", {**TRANSFORMS, "a": FRAME["a"][:1]}, {}, state, None)
    ) == [-2]


def test_a_declared_category_is_a_proxy_with_its_kind():
    declared = TRANSFORMS["C"](FRAME["a"])
    assert declared.__formulaic_metadata__.kind.value == "categorical"
    assert declared.__wrapped__.equals(FRAME["a"])


def test_a_spec_lists_its_columns_after_the_intercept_and_its_levels():
    spec = formulaic.model_matrix("a + s", FRAME).model_spec
    assert {str(term): places for term, places in spec.term_indices.items()} == {
        "1": [0],
        "a": [1],
        "s": [2, 3],
    }
    assert [state.levels for state in spec.factor_contrasts.values()] == [["x", "y", "z"]]


def test_a_scorer_holds_its_metric():
    assert get_scorer("neg_max_error")._score_func is max_error
