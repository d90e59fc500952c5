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


def test_a_locked_subfolder_is_named_and_costs_only_itself(tmp_path, monkeypatch):
    def iterdir(folder, original=Path.iterdir):
        if folder.name == 'lost+found':
            raise PermissionError
        return original(folder)

    (tmp_path / 'lost+found').mkdir()
    (tmp_path / 'z.jpg').touch()
    monkeypatch.setattr(Path, 'iterdir', iterdir)
    locked, photo = find_files(tmp_path)
    assert photo.name == 'z.jpg'
    footage = Footage(locked)
    assert list(footage) == [] and footage.error.startswith(str(tmp_path / 'lost+found'))


def test_images_are_counted_from_headers(film, patches):
    sources = [film('a.mp4', [patches] * 10), Path('photo.jpg'), patches]
    assert count_images(sources, stride=3) == 4 + 2
