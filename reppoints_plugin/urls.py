"""Removes secrets from URLs, because people share checkpoints, configs, logs and reports."""

import re

# A quote ends a URL, unless a letter follows it. So does punctuation at the end of its query.
_URL = re.compile(
    r"""
    (?P<scheme>://) (?:[^\s/"]*@)?
    (?P<address>[^\s?#"']*)
    (?:\? (?:[^\s#"']|'\w)* (?<![.,:;)]) )?
    """,
    re.VERBOSE,
)


def without_secrets(text: str) -> str:
    """`text`, with the user name, the password and the query taken out of each URL in it."""
    return _URL.sub(r"\g<scheme>\g<address>", text)
