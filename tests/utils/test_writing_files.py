import os
import stat

import pytest

from waveboost.utils.atomic_files import atomic_writer, write_atomically

posix = pytest.mark.skipif(os.name != "posix", reason="needs pipes and permissions")


@posix
def test_a_pipe_is_written_and_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, b"model")
        assert reader.read() == b"model" and pipe.is_fifo()


@posix
def test_a_file_keeps_its_permissions_and_its_links(tmp_path):
    path, link = tmp_path / ("m" * 250), tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    write_atomically(link, b"new")
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode), link.is_symlink()) == (b"new", 0o600, True)


@pytest.mark.parametrize("name", ["absent/model.txt", "file/model.txt", "."])
def test_errors_name_the_path_that_was_given(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(OSError) as caught:
        write_atomically(tmp_path / name, b"")
    assert caught.value.filename == str(tmp_path / name)


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    write_atomically(path := tmp_path / "model.txt", b"old")
    with pytest.raises(KeyboardInterrupt), atomic_writer(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old" and list(tmp_path.iterdir()) == [path]
