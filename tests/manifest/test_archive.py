"""Wheels and sdists as input."""

import hashlib
import io
import tarfile
import zipfile

import pytest

from tileops.diagnostics import BadInput
from tileops.port.source import archive


def wheel(path, files):
    with zipfile.ZipFile(path / "a.whl", "w", zipfile.ZIP_DEFLATED) as file:
        for name, data in files.items():
            file.writestr(name, data)
    return path / "a.whl"


def sdist(path, files):
    with tarfile.open(path / "a.tar.gz", "w:gz") as file:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname, data = tarfile.SYMTYPE, data, b""
            member.size = len(data)
            file.addfile(member, io.BytesIO(data))
    return path / "a.tar.gz"


@pytest.mark.parametrize(("pack", "wrapper"), [(wheel, ""), (sdist, "tileops-1.0/")])
def test_the_root_holds_the_package_until_the_block_ends(tmp_path, pack, wrapper):
    path = pack(tmp_path, {f"{wrapper}tileops/manifest/名 字.yaml": b"text"})
    with archive.unpacked(path) as opened:
        assert (opened.root / "tileops/manifest/名 字.yaml").read_text() == "text"
        assert opened.digest == hashlib.sha256(path.read_bytes()).hexdigest()
    assert archive.is_archive(path) and not opened.root.exists()


@pytest.mark.parametrize("pack", [wheel, sdist])
@pytest.mark.parametrize("name", ["../out.py", "a/../../out.py", "{tmp}/out.py", "C:\\out.py"])
def test_a_path_that_leaves_the_archive_is_refused(tmp_path, pack, name):
    path = pack(tmp_path, {name.format(tmp=tmp_path): b""})
    with pytest.raises(BadInput, match="outside the archive"), archive.unpacked(path):
        pass
    assert list(tmp_path.iterdir()) == [path]


def test_a_link_is_not_followed(tmp_path):
    path = sdist(tmp_path, {"top/link": str(tmp_path), "top/link/file": b"inside"})
    with archive.unpacked(path) as opened:
        assert (opened.root / "link/file").read_text() == "inside"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("pack", [wheel, sdist])
@pytest.mark.parametrize("files", [{"a": bytes(5000)}, dict.fromkeys("abcd", b"")])
def test_an_archive_past_the_limits_is_refused(tmp_path, monkeypatch, pack, files):
    monkeypatch.setattr(archive, "MAX_BYTES", 4096)
    monkeypatch.setattr(archive, "MAX_MEMBERS", 3)
    with pytest.raises(BadInput, match="holds over"), archive.unpacked(pack(tmp_path, files)):
        pass


@pytest.mark.parametrize("pack", [wheel, sdist])
def test_a_truncated_download_gets_one_line(tmp_path, pack):
    path = pack(tmp_path, {"a": bytes(range(256)) * 64})
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(BadInput, match="cannot unpack") as caught, archive.unpacked(path):
        pass
    assert "\n" not in str(caught.value)
