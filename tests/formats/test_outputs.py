import errno

import pytest

from mmdet_ovext.formats import atomic_write, refuse_overwriting, write_json


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing_behind(tmp_path):
    path = tmp_path / 'new' / 'out.json'
    write_json(path, {'a': 1})
    with pytest.raises(OSError, match='out.json: .*No space left'), atomic_write(path) as file:
        file.write(b'{"a": ')
        raise OSError(errno.ENOSPC, 'No space left on device')
    assert path.read_text() == '{"a": 1}\n'
    assert list(path.parent.iterdir()) == [path]


def test_an_input_is_recognised_through_links_and_folders(tmp_path):
    (tmp_path / 'link.json').symlink_to(tmp_path / 'in.json')
    refuse_overwriting([tmp_path / 'in.json'], tmp_path / 'in')
    for output in (tmp_path / 'in.json', tmp_path / 'link.json', tmp_path):
        with pytest.raises(ValueError, match='in.json: .* overwrite'):
            refuse_overwriting([tmp_path / 'in.json'], output)
