"""Building MIME trees, and splitting them as the milter does."""

from milterd.mail.headers import split_headers
from milterd.mail.outline import Splitter


def multipart(*parts, kind=b"mixed", boundary=b"b"):
    body = b"".join(b"--%s\n%s\n" % (boundary, part) for part in parts)
    return b'Content-Type: multipart/%s; boundary="%s"\n\n%s--%s--\n' % (kind, boundary, body, boundary)


def in_chunks(raw, size):
    headers, start = split_headers(raw)
    splitter = Splitter(headers)
    for at in range(start, len(raw), size):
        splitter.feed(raw[at : at + size])
    return splitter.finish().with_pdfs()
