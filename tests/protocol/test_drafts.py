import pytest

from tapsplit_protocol.atomic_write import replacing, write_durably


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "file"
    write_durably(path, b"old")
    with pytest.raises(OSError, match="full"), replacing(path) as draft:
        draft.write(b"half")
        raise OSError("full")
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [("file", b"old")]
