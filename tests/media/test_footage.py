import os
from pathlib import Path

import pytest

from mmdet_ovext.media.footage import OUTPUT_MARKER, Footage, count_images, find_files, list_files


def test_folders_are_searched_in_order_without_hidden_files_or_our_own_output(tmp_path):
    photos = ['a.JPG', 'b/a.jpg', 'b/c/d.webp', 'b/clip.MOV', 'z.png']
    others = ['notes.txt', '._a.JPG', '.thumbnails/a.jpg', 'old/1.jpg', f'old/{OUTPUT_MARKER}']
    for name in photos[::-1] + others:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / 'b' / 'loop').symlink_to(tmp_path)
    assert find_files(tmp_path) == [tmp_path / name for name in photos]


def test_other_files_are_counted_once_by_extension(tmp_path):
    (tmp_path / 'sub').mkdir()
    for name in ('a.jpg', 'a.TXT', 'sub/b.txt', 'sub/b.mp4', 'README', '.hidden', 'named.bin'):
        (tmp_path / name).touch()
    listing = list_files([tmp_path, tmp_path / 'sub', tmp_path / 'named.bin'])
    assert [file.name for file in listing.files] == ['a.jpg', 'b.mp4', 'named.bin']
    assert listing.passed_over == {'.txt': 2, '': 1}


def test_missing_and_empty_inputs(tmp_path):
    with pytest.raises(FileNotFoundError, match='holds no photos'):
        find_files(tmp_path)
    for path in (tmp_path / 'gone.jpg', ''):
        with pytest.raises(FileNotFoundError, match='no such file or folder'):
            find_files(path)


@pytest.mark.parametrize('mode', [0o000, 0o444, 0o111], ids=oct)
def test_a_locked_subfolder_is_named_and_costs_only_itself(tmp_path, in_child, mode):
    def search():
        os.chdir(tmp_path)
        if os.geteuid() == 0:  # no folder is locked to root
            os.setuid(65534)
        locked, photo = find_files('.')
        assert (locked, photo) == (Path('locked'), Path('z.jpg'))
        footage = Footage(locked)
        assert list(footage) == []
        assert footage.error == 'locked: the folder cannot be listed or entered'

    (tmp_path / 'locked/day 1').mkdir(parents=True)
    (tmp_path / 'z.jpg').touch()
    tmp_path.chmod(0o755)
    (tmp_path / 'locked').chmod(mode)
    code = in_child(search)
    (tmp_path / 'locked').chmod(0o755)
    assert code == 0


def test_a_pipe_is_counted_and_a_broken_link_reported(tmp_path):
    os.mkfifo(tmp_path / 'pipe.mp4')
    (tmp_path / 'gone.mp4').symlink_to('nowhere')
    listing = list_files(tmp_path)
    assert listing.passed_over == {'.mp4': 1}
    [footage] = map(Footage, listing.files)
    assert list(footage) == [] and footage.error.endswith('gone.mp4: No such file or directory')


def test_images_are_counted_from_headers(film, patches):
    sources = [film('a.mp4', [patches] * 10), Path('photo.jpg'), patches]
    assert count_images(sources, stride=3) == 4 + 2
