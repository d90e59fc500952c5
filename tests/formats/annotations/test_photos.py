import pytest

from mmdet_ovext.formats import find_photos


@pytest.fixture
def find(tmp_path):
    def find(names, files):
        for file in files:
            (tmp_path / 'photos' / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / 'photos' / file).touch()
        dataset = dict(images=[dict(id=i, file_name=name) for i, name in enumerate(names)])
        found = find_photos(dataset, tmp_path / 'photos', 'a.json')
        return [photo.removeprefix(f'{tmp_path}/photos/') for photo in found.values()]

    return find


@pytest.mark.parametrize(
    'name, files',
    [
        ('day\\1.jpg', ['day/1.jpg', 'night/1.jpg', '1.jpg']),
        ('images\\1.jpg', ['1.jpg']),
        ('C:\\Users\\me\\day\\1.jpg', ['2024/day/1.jpg', '2024/night/1.jpg', '1.jpg']),
        ('/label-studio/upload/1/1.jpg', ['1.jpg', 'thumbnails/1.jpg']),
        ('/label-studio/upload/1/1.jpg', ['day/1.jpg']),
        ('../../upload/1.jpg', ['1.jpg']),
        ('s3://bucket/1.jpg', ['1.jpg']),
        ('photos/1.jpg', ['1.jpg']),
    ],
)
def test_a_name_from_elsewhere_finds_the_first_file(find, name, files):
    assert find([name], files) == files[:1]


def test_a_missing_photo_is_not_replaced_by_a_namesake(find):
    assert find(['day/1.jpg', '2.jpg'], ['1.jpg', 'night/1.jpg', 'day/2.jpg']) == [
        'day/1.jpg',
        '2.jpg',
    ]


@pytest.mark.parametrize(
    'names, files, message',
    [
        (['/old/1.jpg'], ['day/1.jpg', 'night/1.jpg'], 'has day/1.jpg and night/1.jpg'),
        (['/day/1.jpg', '/night/1.jpg'], ['1.jpg'], 'both would be .*photos/1.jpg'),
    ],
)
def test_an_ambiguous_name_is_refused(find, names, files, message):
    with pytest.raises(ValueError, match=f'a.json: .* ambiguous: .*{message}'):
        find(names, files)
