"""Generated JSON for property tests."""

from hypothesis import strategies as st

# Mostly the characters that a JSON scanner can trip over.
tricky_text = st.text('[]{}"\\u,: \0é🚆', max_size=8) | st.text(max_size=8)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | tricky_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(tricky_text, inner, max_size=3),
    max_leaves=6,
)

_parts = st.fixed_dictionaries(
    {"type": st.sampled_from(["text", "thinking", "image_url", "new_kind"])}, optional={"text": json_values}
)
_functions = st.fixed_dictionaries({"name": tricky_text, "arguments": tricky_text})
messages = st.fixed_dictionaries(
    {
        "role": st.sampled_from(["system", "developer", "user", "assistant", "tool", "function", "custom"]),
        "tool_call_id": tricky_text,
    },
    optional={
        "content": st.none() | tricky_text | st.lists(_parts, max_size=3),
        "tool_calls": st.none()
        | st.lists(st.fixed_dictionaries({"id": tricky_text, "function": _functions}), max_size=2),
        "function_call": st.none() | _functions,
        "message": json_values,
        "unknown": json_values,
    },
).flatmap(lambda message: st.permutations(list(message.items())).map(dict))
