"""Undoes a body's Content-Encoding, up to a given size.

aiohttp can do this too, but it goes on inflating a body that was refused, and it takes a gzip
stream that was cut short for a whole one.
"""

import gzip
import io
import zlib

from tfrl.serving.limits import Refusal


def decompress(body: bytes, encoding: str, most: int) -> bytes:
    """Stops one byte after `most`, so that the caller can tell that there was more."""
    if encoding in ("br", "zstd", "compress"):
        raise Refusal(f"Content-Encoding {encoding} is not supported. Use gzip or deflate.")
    try:
        if encoding == "gzip":
            return gzip.GzipFile(fileobj=io.BytesIO(body)).read(most + 1)
        if encoding == "deflate":
            return _inflate(body, most)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Refusal(
            f"The body is not valid {encoding}, which its Content-Encoding says it is: {error}."
        ) from None
    return body


def _inflate(body: bytes, most: int) -> bytes:
    # Some clients leave out the zlib header that the standard asks for.
    has_header = bool(body) and body[0] & 0x0F == zlib.DEFLATED
    stream = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
    text = stream.decompress(body, most + 1)
    if len(text) <= most and not stream.eof:
        raise EOFError("it ends too early")
    return text
