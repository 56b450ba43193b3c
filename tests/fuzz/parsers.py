"""Fuzz one parser with atheris: python -m tests.fuzz.parsers TARGET -max_total_time=60"""

import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["eyedge"]):
    import eyedge.imaging.dicom
    import eyedge.oct.readers.dicom
    import eyedge.oct.readers.heidelberg
    import eyedge.oct.readers.topcon
    import eyedge.oct.readers.zeiss  # noqa: F401
    from tests.fuzz.targets import feed, seeds


def main(target, *options):
    """An input's first byte chooses its file's name. libFuzzer exits without cleaning up."""
    warnings.simplefilter("ignore")
    scratch, files = Path(tempfile.mkdtemp(prefix="fuzz-")), seeds(target)
    (corpus := scratch / "corpus").mkdir()
    for number, content in enumerate(files.values()):
        (corpus / str(number)).write_bytes(bytes([number]) + content)

    def one(data):
        if data:
            feed(target, scratch / list(files)[data[0] % len(files)], data[1:])

    limits = ["-timeout=20", "-rss_limit_mb=3000", f"-artifact_prefix={scratch}/"]
    atheris.Setup([sys.argv[0], str(corpus), *limits, *options], one)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
