"""A disk that cannot say whether a file exists must not be taken to say that it does not."""

import errno
import os
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

from eyedge.clinic.upkeep.vault import KEY_FILE, Vault
from eyedge.imaging import SAMPLE, find_images


@contextmanager
def cannot_stat(path):
    def stat(asked, **options):
        if str(asked) == str(path):
            raise OSError(errno.EIO, os.strerror(errno.EIO), str(path))
        return real(asked, **options)

    real = os.stat
    with patch("os.stat", stat), patch.object(Path, "stat", stat):
        yield


def test_a_file_with_no_extension_is_still_an_input(tmp_path):
    (file := tmp_path / "IM0001").write_bytes(SAMPLE.read_bytes())
    (tmp_path / "dangling").symlink_to("nowhere")
    (tmp_path / "loop").symlink_to("loop")
    with cannot_stat(file):
        assert find_images(tmp_path) == [file]


def test_a_backups_key_is_not_replaced(tmp_path):
    Vault(tmp_path, "a long passphrase", create=True)
    key = (tmp_path / KEY_FILE).read_bytes()
    with cannot_stat(tmp_path / KEY_FILE), pytest.raises(OSError, match=KEY_FILE):
        Vault(tmp_path, "a long passphrase", create=True)
    assert (tmp_path / KEY_FILE).read_bytes() == key
