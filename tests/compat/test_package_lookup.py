import subprocess
import sys

from mmdet_ovext.paths import config_path


def test_bootstrap_lets_a_fresh_process_inherit_from_mmdet(tmp_path):
    bases = [config_path('_base_/bootstrap.py'), 'mmdet::dino/dino-4scale_r50_8xb2-12e_coco.py']
    (tmp_path / 'mine.py').write_text(f'_base_ = {bases!r}')
    code = "import mmengine; print(mmengine.Config.fromfile('mine.py').model.num_queries)"
    output = subprocess.check_output([sys.executable, '-c', code], cwd=tmp_path, text=True)
    assert output.split()[-1] == '900'
