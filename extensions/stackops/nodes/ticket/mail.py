"""The text of a saved mail."""

from __future__ import annotations

import re

_HEADERS = rb"\A(?:From [^\n]*\n)?(?:[\w-]+:[^\n]*\n|[ \t][^\n]*\n)+"


def is_mail(data: bytes) -> bool:
    headers = re.match(_HEADERS, data[:65536].removeprefix(b"\xef\xbb\xbf"))
    return bool(headers and re.search(rb"(?im)^(?:MIME-Version|Content-Type):", headers[0]))


def text_of(data: bytes) -> str:
    """Its subject, its body, and the logs and mails that are attached to it."""
    from email import message_from_bytes, policy

    from stackops.base import files

    mail = message_from_bytes(data.removeprefix(b"\xef\xbb\xbf"), policy=policy.default)
    texts, repeated = [str(mail.get("subject", ""))], []
    for part in mail.walk():
        if part.get_content_type() == "multipart/alternative":
            body = part.get_body(("plain", "html"))
            repeated += [
                each for each in part.walk() if each is not body and not each.is_attachment()
            ]
        content = None if part.is_multipart() or part in repeated else part.get_payload(decode=True)
        if isinstance(content, bytes) and part.get_content_maintype() in ("text", "application"):
            # Only ASCII matters to the parsers, so the part's own character set does not.
            text = files.decode(content, "replace")
            texts += [] if "\0" in text else [text]
    return "\n".join(texts)
