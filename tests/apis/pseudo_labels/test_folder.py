import pytest

from mmdet_ovext import config_path
from mmdet_ovext.apis.pseudo_labels import folder
from mmdet_ovext.apis.pseudo_labels.oln import DEFAULT_CONFIG
from mmdet_ovext.apis.pseudo_labels.settings import read_settings


def test_a_folder_serves_one_run_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, 'LOCK_SECONDS', 0)
    out = tmp_path / 'out'
    with folder.claim_folder(out, dict(photos='a')):
        second = folder.claim_folder(out, dict(photos='b'))
        with pytest.raises(ValueError, match='out is in use by another run'), second:
            pass
        assert '"a"' in (out / folder.RECORD).read_text()
    with folder.claim_folder(out, dict(photos='b')) as resumes:
        assert not resumes


def test_a_wrapped_data_set_is_refused(tmp_path):
    path = tmp_path / 'wrapped.py'
    path.write_text(
        f'_base_ = [{str(config_path(DEFAULT_CONFIG))!r}]\n'
        "wrapper = dict(type='RepeatDataset', times=2, dataset=_base_.train_dataloader.dataset)\n"
        'train_dataloader = dict(dataset=dict(wrapper, _delete_=True))\n'
    )
    with pytest.raises(ValueError, match='wrapped.py: train_dataloader.dataset must have a pipe'):
        read_settings(path)
