"""Tell streams and devices from files, and name them without their passwords."""

import os
import re
import sys
from dataclasses import dataclass, field
from urllib.parse import urlsplit

SCHEMES = ('rtsp', 'rtsps', 'http', 'https', 'rtmp', 'rtmps', 'srt', 'udp', 'tcp')
_DEVICE_FORMATS = dict(darwin='avfoundation', win32='dshow')
_DEVICE = re.compile(r'\d+|/dev/(video\d+|v4l/.+)|video=.+', re.ASCII)
_SCHEME = re.compile(r'\s*([a-z][a-z0-9+.-]+)://', re.IGNORECASE)
# Cameras take passwords in the query or the path, as in `/user=admin_password=x_channel=1`, and
# SRT servers as in `?streamid=read:gate:admin:x`.
_SECRET = re.compile(
    r'((?:pas|pw|psw|token|jwt|key|secret|auth|sig|cred)[\w-]*=|[?&](?:p|streamid)=).*',
    re.I | re.S,
)


@dataclass(frozen=True)
class Address:
    """A live source.

    Attributes:
        name: What may be shown of it.
        target: What FFmpeg opens, with any password.
        format: The input format of a device.
    """

    name: str
    target: str = field(repr=False)
    format: str | None = None


def parse_address(source: str | os.PathLike | int) -> Address | None:
    """Return the address of a stream or device, and None for a file or folder that exists.

    Raises:
        ValueError: If it is a URL that cannot be right.
        FileNotFoundError: If it is none of those.
    """
    text = str(source) if isinstance(source, int) else os.fspath(source)
    if match := _SCHEME.match(text):
        return _stream(match[1].lower(), text[match.end() :].strip())
    if not isinstance(source, int) and (os.path.isfile(text) or os.path.isdir(text)):
        return None
    if _DEVICE.fullmatch(text):
        driver = _DEVICE_FORMATS.get(sys.platform, 'v4l2')
        numbered = driver == 'v4l2' and text.isdigit()
        return Address(text, f'/dev/video{text}' if numbered else text, driver)
    raise FileNotFoundError(
        f'{_without_secrets(text)}: no such file or folder, and no URL such as rtsp://HOST/PATH'
    )


def _stream(scheme: str, rest: str) -> Address:
    name = f'{scheme}://{_without_secrets(rest)}'
    if scheme not in SCHEMES:
        raise ValueError(f'{name}: a stream is one of {", ".join(SCHEMES)}')
    login, _, place = rest.rpartition('@')
    if re.search('[/?#]', login):  # FFmpeg would send a part of the password to the wrong host
        raise ValueError(
            f'{scheme}://...: in a password or path, write / as %2F, ? as %3F, # as %23, @ as %40'
        )
    try:
        parts = urlsplit(f'//{place}')
        usable = parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:  # perhaps a login whose @ was left out, so it is not shown
        raise ValueError(f'{scheme}://...: the URL has no host, or a port that is no number')
    return Address(name, f'{scheme}://{rest}')


def _without_secrets(text: str) -> str:
    login, _, place = text.rpartition('@')
    return '...' if _SECRET.search(login) and '/' in login else _SECRET.sub(r'\1***', place)
