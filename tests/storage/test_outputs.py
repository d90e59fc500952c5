import errno

import pytest

from mmdet_ovext.storage import (
    atomic_write,
    refuse_overwriting,
    replace_pictures,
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
    refuse_overwriting([tmp_path / 'in.json'], tmp_path / 'in')
    for output in (tmp_path / 'in.json', tmp_path / 'link.json', tmp_path):
        with pytest.raises(ValueError, match='in.json: .* overwrite'):
            refuse_overwriting([tmp_path / 'in.json'], output)


def test_a_killed_run_removes_nothing_and_the_next_one_clears_up_after_it(tmp_path):
    def run(names, killed=False):
        with replace_pictures(tmp_path / '.ledger', '*.png') as write:
            for name in names:
                write(f'{name}.png', b'the same')
            if killed:
                raise KeyboardInterrupt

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
