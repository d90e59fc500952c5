"""Every command replaces its own earlier outputs, and no file of the user's."""

import json
import shlex
from pathlib import Path

import pytest
from PIL import Image

DATA = '--ann ann.json --images photos'
COMMANDS = {
    f'benchmark --model MODEL {DATA} --resamples 0 --out out': (
        'table.csv table.md benchmark.json scatter.png curve.png'
    ),
    f'search-sinks --model MODEL {DATA} --resamples 100 --sinks 8 --out out': (
        'sinks.py search.json'
    ),
    'calibrate photos --classes red --alarm-rate 0.5 --model MODEL --out out/a.json': 'a.json',
    f'probes {DATA} --out out/a.json': 'a.json',
    f'score results.json {DATA} --asked all --json out/a.json': 'a.json',
    f'report results.json {DATA} --asked all --out out/a.html': 'a.html',
    'confidence results.json --ann ann.json --novel-classes red --out out': (
        'confidence.json overall.png novel-1.png'
    ),
    **{
        f'attention a.png --classes cat --model GROUNDING --out out/a.{kind}': f'a.{kind}'
        for kind in ('png', 'jpg', 'webp')
    },
}


@pytest.mark.parametrize('command', COMMANDS, ids=lambda command: command.split()[0])
def test_a_users_file_is_kept(command, ovext, toy, grounding_config, data, capsys):
    boxes = [dict(box, score=0.5) for box in data.dataset['annotations']]
    Path('results.json').write_text(json.dumps(boxes))
    Image.open('photos/9.png').resize((100, 60)).save('a.png')
    models = dict(MODEL=toy(), GROUNDING=grounding_config)
    arguments = [models.get(word, word) for word in shlex.split(command)]
    Path('out').mkdir()
    for name in COMMANDS[command].split():
        (mine := Path('out', name)).write_text('{"format_version": 1, "my": "notes"}')
        assert ovext(*arguments) == 2
        assert f'{name} does not look like an output' in capsys.readouterr().err
        assert [*Path('out').iterdir()] == [mine] and 'notes' in mine.read_text()
        mine.unlink()
    assert [ovext(*arguments) for _ in range(2)] == [0, 0]
