import io
import sys

from mmdet_ovext.apis.inference.loop import ImageLoop, Task, Unreadable
from mmdet_ovext.storage import Journal


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_stored_and_unreadable_images_cost_no_work_and_no_time_left(tmp_path, monkeypatch, caplog):
    asked = []

    def ask(image):
        asked.append(image)
        if image == 'c':
            raise Unreadable('c.jpg: damaged')
        return image.upper().encode()

    monkeypatch.setattr(sys, 'stderr', Terminal())
    with Journal(tmp_path / 'journal', {}) as journal, ImageLoop(journal, lambda: 8) as loop:
        journal.put('b', b'stored')
        answers = [(t.key, answer) for t, answer in loop.run((Task(x, x) for x in 'abcd'), ask)]
        assert answers == [('a', b'A'), ('b', b'stored'), ('d', b'D')] and asked == [*'acd']
        assert (journal.get('c'), journal.get('d')) == (None, b'D')
        bar = loop._bar
        line = bar.format_meter(**dict(bar.format_dict, elapsed=10, rate=None))
    assert loop.unreadable == dict(c='c.jpg: damaged') and 'skipped c.jpg' in caplog.text
    assert '2/6 [00:10<00:20' in line
