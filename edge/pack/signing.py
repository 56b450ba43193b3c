"""A publisher's Ed25519 signature over a manifest, and so over every file that it lists."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from eyedge.errors import PackError
from eyedge.pack.manifest import FILE_NAME

SIGNATURE = "manifest.sig"
_SIGNATURE_BYTES = 64


def new_key(path: Path) -> None:
    """Write a private key that only its owner can read."""
    path.touch(mode=0o600, exist_ok=False)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    path.write_bytes(
        Ed25519PrivateKey.generate().private_bytes(*form, serialization.NoEncryption())
    )


def sign(folder: Path, key_file: Path) -> str:
    """Write the signature beside the manifest, and return the public key in hexadecimal."""
    try:
        key = serialization.load_pem_private_key(key_file.read_bytes(), None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise PackError(f"{key_file}: is not an unencrypted Ed25519 private key in PEM form")
    (folder / SIGNATURE).write_bytes(key.sign((folder / FILE_NAME).read_bytes()))
    return key.public_key().public_bytes_raw().hex()


def is_signed(manifest: bytes, folder: Path, keys: Iterable[str]) -> bool:
    """Whether the signature in `folder` is of this manifest, by one of those public keys."""
    if not (folder / SIGNATURE).is_file():
        return False
    with (folder / SIGNATURE).open("rb") as file:
        signature = file.read(_SIGNATURE_BYTES + 1)
    for key in keys:
        with suppress(InvalidSignature):
            Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(signature, manifest)
            return True
    return False
