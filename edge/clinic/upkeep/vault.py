"""A folder of files that are encrypted under one passphrase, names included."""

import hashlib
import hmac
import os
from collections.abc import Iterator
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from eyedge.clinic.record.store import replacing
from eyedge.clinic.refusal import RefusedError
from eyedge.clinic.words import later
from eyedge.paths import mode_of

KEY_FILE = "key"
_MAGIC = b"eyedge backup 1\n"
_SALT, _NONCE, _TAG, _CHUNK = 16, 12, 16, 2**20


class Vault:
    """scrypt makes the keys. Each file is a nonce, AES-256-GCM bound to its name, and the tag."""

    def __init__(self, folder: Path, passphrase: str, create: bool = False) -> None:
        self.folder = folder
        is_new = create and not mode_of(folder / KEY_FILE)
        header = _MAGIC + os.urandom(_SALT) if is_new else (folder / KEY_FILE).read_bytes()
        if not header.startswith(_MAGIC):
            message = later("%(path)s is not a backup that this version of eyedge can read.")
            raise RefusedError("not_a_backup", message, path=folder)
        salt = header[len(_MAGIC) :][:_SALT]
        keys = Scrypt(salt, 96, n=2**16, r=8, p=2).derive(passphrase.encode())
        self._key, self._naming_key, proof = keys[:32], keys[32:64], keys[64:]
        if is_new:
            with replacing(folder / KEY_FILE) as file:
                file.write(header + proof)
        elif not hmac.compare_digest(header, _MAGIC + salt + proof):
            raise RefusedError("wrong_passphrase", later("That is not this backup's passphrase."))

    def path(self, name: str) -> Path:
        hidden = hmac.digest(self._naming_key, name.encode(), hashlib.sha256).hex()[:40]
        return self.folder / "files" / hidden[:2] / hidden

    def put(self, name: str, source: Path) -> None:
        nonce = os.urandom(_NONCE)
        cipher = Cipher(algorithms.AES(self._key), modes.GCM(nonce)).encryptor()
        cipher.authenticate_additional_data(name.encode())
        with source.open("rb") as plain, replacing(self.path(name)) as sealed:
            sealed.write(nonce)
            while chunk := plain.read(_CHUNK):
                sealed.write(cipher.update(chunk))
            sealed.write(cipher.finalize() + cipher.tag)

    def get(self, name: str) -> Iterator[bytes]:
        """The content in pieces. None of it can be trusted until the last has come."""
        try:
            with self.path(name).open("rb") as sealed:
                left = os.fstat(sealed.fileno()).st_size - _NONCE - _TAG
                mode = modes.GCM(sealed.read(_NONCE))
                cipher = Cipher(algorithms.AES(self._key), mode).decryptor()
                cipher.authenticate_additional_data(name.encode())
                while left > 0 and (chunk := sealed.read(min(left, _CHUNK))):
                    left -= len(chunk)
                    yield cipher.update(chunk)
                cipher.finalize_with_tag(sealed.read())
        except (InvalidTag, ValueError, FileNotFoundError) as error:
            message = later("The backup is damaged: %(path)s is altered or missing.")
            raise RefusedError("damaged", message, path=self.path(name)) from error
