import os
import signal
import sqlite3

import pytest

from mmdet_ovext.storage import Journal

SETTINGS = dict(classes=('cat', 'dog'), sinks=dict(num_sinks=24, init='mean'))


@pytest.fixture
def path(tmp_path):
    return tmp_path / 'new' / 'run.journal'


def test_entries_come_back(path):
    odd = os.fsdecode(b'caf\xe9.jpg')
    with Journal(path, SETTINGS) as journal:
        for key, value in (('b', b'1'), (odd, b''), ('a', b'\0'), ('b', b'2')):
            journal.put(key, value)
    with Journal(path, dict(reversed(SETTINGS.items()))) as journal:
        assert (journal.get('a'), len(journal)) == (b'\0', 3)
        assert (journal.get('b'), journal.get(odd), journal.get('c')) == (b'2', b'', None)
        journal.finish()
    assert list(path.parent.iterdir()) == []


@pytest.mark.filterwarnings('ignore:.*fork')
def test_a_kill_loses_nothing_and_frees_the_file(path):
    if (child := os.fork()) == 0:
        try:
            journal = Journal(path, SETTINGS)
            journal.put('a', b'1')
        finally:
            os.kill(os.getpid(), signal.SIGKILL)
    os.waitpid(child, 0)
    with Journal(path, SETTINGS) as journal:
        assert (journal.get('a'), len(journal)) == (b'1', 1)


def test_other_settings_are_named_unless_nothing_is_stored(path):
    with Journal(path, {}):
        pass
    assert not path.exists()
    with Journal(path, SETTINGS) as journal:
        journal.put('a', b'1')
    with pytest.raises(ValueError, match="settings: sinks: init was 'mean' and is now 'dots'. Rep"):
        Journal(path, dict(SETTINGS, sinks=dict(num_sinks=24, init='dots')))
    with Journal(path, SETTINGS) as journal:
        assert journal.get('a') == b'1'


def test_one_run_at_a_time(path):
    with Journal(path, SETTINGS) as journal:
        with pytest.raises(ValueError, match='run.journal is in use'):
            Journal(path, SETTINGS)
        journal.put('a', b'1')


def test_a_full_disk_keeps_the_earlier_entries(path):
    with Journal(path, SETTINGS) as journal:
        journal.put('a', b'1')
        journal._db.execute('PRAGMA max_page_count = 8')
        with pytest.raises(OSError, match='run.journal: cannot be written: .*disk is full'):
            journal.put('b', bytes(1 << 20))
    with Journal(path, SETTINGS) as journal:
        assert (journal.get('a'), len(journal)) == (b'1', 1)


def test_other_files_are_refused(tmp_path):
    (tmp_path / 'text').write_text('not a database' * 100)
    with pytest.raises(ValueError, match='text: not a journal'):
        Journal(tmp_path / 'text', SETTINGS)
    newer = sqlite3.connect(tmp_path / 'newer')
    newer.executescript('CREATE TABLE x (y); PRAGMA user_version = 2')
    newer.close()
    with pytest.raises(ValueError, match='format version 2; this reads 1'):
        Journal(tmp_path / 'newer', SETTINGS)
