from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

QUICK = settings(
    max_examples=100, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

# Lone high surrogates only: a high one followed by a low one would be read back as one character.
any_text = st.lists(st.text(max_size=4) | st.sampled_from('\ud83d\x00\u2028"\\'), max_size=4).map("".join)
floats = st.floats(allow_nan=False, allow_infinity=False)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | floats | any_text,
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(any_text | st.integers().map(str), inner, max_size=4)
    ),
    max_leaves=8,
)
