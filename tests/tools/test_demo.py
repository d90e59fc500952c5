import re
import runpy
import sys

from mmdet_ovext.paths import resource_path


def test_the_demo_finds_what_is_there_and_little_else(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, 'argv', ['demo.py'])
    runpy.run_path(str(resource_path('tools/demo.py')), run_name='__main__')

    printed = capsys.readouterr().out
    _, owl, dquo, _ = printed.split('Loading ')
    for part, names in (owl, 'cat person motorbike rocket'), (dquo, 'cat astronaut motorbike'):
        for name in names.split():
            assert re.search(rf'{name} \(there\) +found: {name} ', part)
        assert len(re.findall(r'\(not there\) +found: nothing', part)) >= 9
    assert re.search(r'without sinks +found: .*tractor', printed)
    assert re.search(r'with sinks +found: cat [^,]*\n', printed)
    pictures = {path.name for path in (tmp_path / 'outputs' / 'demo').iterdir()}
    assert len(pictures) == 13 and {'with-sinks.jpg', 'attention.png'} < pictures
