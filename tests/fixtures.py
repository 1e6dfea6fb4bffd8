"""Fixtures that the whole suite shares."""


def snapshot(root):
    """Every file under a folder, with its bytes."""
    files = (file for file in root.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    return {file.relative_to(root).as_posix(): file.read_bytes() for file in files}


def edit(file, old, new):
    """Replace the first `old` in a file, which must have one."""
    text = file.read_bytes().decode()
    assert old in text, f"{old!r} is not in {file}"
    file.write_bytes(text.replace(old, new, 1).encode())


def append(file, text):
    file.write_bytes(file.read_bytes() + text.encode())
