from hypothesis import given, settings, strategies as st

from cgl_ext._spreadsheet import all_escaped, escaped, unescaped


@settings(max_examples=200)
@given(st.lists(st.text("'=-+@ \n1a", max_size=4), max_size=3))
def test_escaped_text_is_no_formula_and_comes_back(texts):
    safe = all_escaped(texts)
    assert safe == [*map(escaped, texts)] and [*map(unescaped, safe)] == texts
    assert not any(text.lstrip().startswith(("=", "@", "-a", "+a")) for text in safe)
