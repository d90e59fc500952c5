import errno
import os

import pytest

from mmdet_ovext.storage import (
    PictureFolder,
    atomic_write,
    check_outputs,
    write_json,
    write_together,
)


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
    check_outputs({tmp_path / 'in': b''}, [tmp_path / 'in.json'])
    for output in (tmp_path / 'in.json', tmp_path / 'link.json', tmp_path):
        with pytest.raises(ValueError, match='in.json: .* overwrite'):
            check_outputs({}, [tmp_path / 'in.json'], folder=output)


def test_only_a_file_with_the_signature_is_replaced(tmp_path):
    path = tmp_path / 'out'
    for content in (b'', b'ours...', bytes(2**21) + b'ours'):
        path.write_bytes(content)
        check_outputs({path: b'ours'})
    with pytest.raises(ValueError, match='out does not look like an output'):
        check_outputs({path: b'theirs'})
    with pytest.raises(ValueError, match='out: the output folder is a file'):
        check_outputs({path / 'a' / 'b.json': b''})
    os.mkfifo(tmp_path / 'pipe')
    with pytest.raises(ValueError, match='pipe: the output file is a device'):
        check_outputs({tmp_path / 'pipe': b''})


def test_a_killed_run_removes_nothing_and_the_next_one_clears_up_after_it(tmp_path):
    def run(names, killed=False):
        folder = PictureFolder(tmp_path / '.ledger', '*.png')
        for name in names:
            folder.write(f'{name}.png', b'the same')
        if killed:
            raise KeyboardInterrupt
        folder.remove_stale()

    def pictures():
        return ''.join(sorted(path.stem for path in tmp_path.glob('*.png')))

    run('ab')
    with pytest.raises(KeyboardInterrupt):
        run('c', killed=True)
    assert pictures() == 'abc'
    run('bd')
    assert pictures() == 'bd'
    (tmp_path / 'a.png').write_bytes(b'the same')  # put back by the user
    run('')
    assert pictures() == 'a'


def test_files_written_together_all_stay_if_one_fails(tmp_path):
    def full_disk():
        yield 'new'
        raise OSError(errno.ENOSPC, 'No space left on device')

    first, second = tmp_path / '[a]', tmp_path / 'b'
    (tmp_path / '.[a].0123abcd.part').touch()  # left by a kill
    write_together({first: ['o', 'ld'], second: ['old']})
    with pytest.raises(OSError, match='^[^:]*b: cannot be written: No space left on device$'):
        write_together({first: ['new'], second: full_disk()})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        '[a]': 'old',
        'b': 'old',
    }
