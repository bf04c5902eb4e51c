"""Connecting to S3, and turning its errors into plain messages that hold no credentials."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any

from fmpipe.runtime.errors import Fault, UserError, import_extra
from fmpipe.runtime.faults import causes

BLOCK_BYTES = 8 << 20

_CLIENT_LIBRARIES = ("botocore", "aiobotocore", "aiohttp")
_CREDENTIALS = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"


@contextmanager
def connected(url: str) -> Iterator[Any]:
    """Yield an s3fs filesystem, configured by AWS's own variables and files. `url` is for messages.

    The client's error texts are never passed on, since they may quote an endpoint's password or a signed header.
    """
    try:
        yield _filesystem(url)
    except Exception as error:
        client_errors = (each for each in causes(error) if type(each).__module__.startswith(_CLIENT_LIBRARIES))
        if not (cause := next(client_errors, None)):
            raise
        raise _explain(url, cause) from None


def endpoint() -> str | None:
    """Return the URL of a store other than AWS's own, if a variable or the profile names one."""
    return os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL") or _profile().get("endpoint_url")


def region() -> str:
    """Return the region in which to sign requests to `endpoint`."""
    return os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION") or _profile().get("region") or "us-east-1"


def credentials(url: str) -> dict[str, str]:
    """Return the keys with which fmpipe itself reads `url`, for a library that would not find them."""
    with connected(url):
        from botocore.exceptions import NoCredentialsError
        from botocore.session import Session

        if not (found := Session().get_credentials()):
            raise NoCredentialsError
        key, secret, token, *_ = found.get_frozen_credentials()
    return {"aws_access_key_id": key, "aws_secret_access_key": secret} | ({"aws_session_token": token} if token else {})


def _profile() -> dict[str, str]:
    """Return the settings of AWS's current profile. Only files are read, and only with the extra `s3`."""
    if not find_spec("botocore"):
        return {}
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    with suppress(BotoCoreError):  # a local table needs no profile, and connecting reports it
        return Session().get_scoped_config()
    return {}


def _filesystem(url: str) -> Any:
    s3fs = import_extra("s3fs", "s3", url)
    # s3fs keeps one instance per process. Without a cache of listings, it sees files that arrive later.
    region = os.environ.get("AWS_REGION") or None  # botocore reads only AWS_DEFAULT_REGION
    filesystem = s3fs.S3FileSystem(
        use_listings_cache=False, default_block_size=BLOCK_BYTES, client_kwargs={"region_name": region}
    )
    try:
        filesystem.connect()
    except ValueError:
        raise UserError(f"{url}: write AWS_ENDPOINT_URL as https://host:port, and AWS_REGION as us-east-1.") from None
    return filesystem


def _explain(url: str, error: BaseException) -> Exception:
    from botocore import exceptions

    if isinstance(
        error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError | exceptions.ProfileNotFound
    ):
        return Fault(f"{url}: there are no credentials for S3. Set {_CREDENTIALS}.")
    if isinstance(error, exceptions.ParamValidationError):
        return UserError(f"{url} does not name a bucket. Write it as s3://bucket/path.")
    if not isinstance(error, exceptions.ClientError):
        return Fault(
            f"{url}: the S3 server does not answer ({type(error).__name__}). Nothing half written was published. "
            "Check the network, AWS_ENDPOINT_URL and the credentials, and run the command again."
        )
    code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"].get("HTTPStatusCode")
    if code == "NoSuchBucket":
        return UserError(f"{url}: there is no such bucket. Create it, or check its name and AWS_ENDPOINT_URL.")
    if code in ("PreconditionFailed", "NoSuchKey"):
        return Fault(f"{url} was replaced or removed while it was read. Run the command again.")
    advice = f"Check {_CREDENTIALS}, and what they may do there" if status in (400, 401, 403) else "Try again later"
    return Fault(f"{url}: the S3 server refused ({code}). {advice}.")
