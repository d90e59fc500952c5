"""The scripts, on a stock mmdet detector."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from mmdet_ovext.checkpoints import read_state_dict

TOOLS = Path(__file__).resolve().parents[2] / 'tools'


def test_two_cpu_ranks_train_and_test_from_paths_with_spaces(run_tool, stock_config, tmp_path):
    run = tmp_path / 'my run'
    log = run_tool('dist_train.sh', stock_config, 2, '--work-dir', run).stdout
    assert 'Distributed launcher: pytorch' in log and 'GPU number: 2' in log
    weights = run / 'my weights.safetensors'
    run_tool('publish_weights.py', run / 'epoch_3.pth', weights)
    halved = {k: v.half().to(v) for k, v in read_state_dict(run / 'epoch_3.pth').items()}
    torch.testing.assert_close(read_state_dict(weights), halved, check_dtype=False)

    prefix = f'test_evaluator.outfile_prefix={tmp_path}/found'
    run_tool('dist_test.sh', stock_config, weights, 2, '--cfg-options', prefix)
    found = json.loads((tmp_path / 'found.bbox.json').read_text())
    assert [box['image_id'] for box in found] == [i for i in range(5) for _ in range(10)]


def test_the_test_script_refuses_code(run_tool, stock_config, code_pickle):
    result = run_tool('test.py', stock_config, code_pickle, check=False)
    assert result.returncode == 1
    assert f'ValueError: {code_pickle} is damaged or is not a plain checkpoint' in result.stdout
    assert result.stdout.count('Traceback') == 1


@pytest.mark.parametrize(
    ('args', 'message'),
    [
        (['dist_train.sh', 'c.py'], 'usage:'),
        (['dist_test.sh', 'c.py', '2', 'w.pth'], "not 'w.pth'"),
    ],
)
def test_bad_arguments(run_tool, args, message):
    result = run_tool(*args, check=False)
    assert result.returncode == 2 and message in result.stdout


@pytest.mark.parametrize(('has_mmdet', 'chosen'), [(True, 'active'), (False, '.venv')])
def test_choice_of_interpreter_and_cluster_settings(tmp_path, has_mmdet, chosen):
    root = tmp_path / 'my checkout'
    shutil.copytree(TOOLS, root / 'tools')
    for name in ('active', '.venv'):
        python = root / name / 'bin/python'
        python.parent.mkdir(parents=True)
        python.write_text(
            f'#!/bin/sh\n[ "$1" = -c ] && exit {int(not has_mmdet)}\nprintf "%s\\n" "$0" "$@"'
        )
        python.chmod(0o755)
    env = dict(PORT='1', NNODES='2', NODE_RANK='1', MASTER_ADDR='localhost')
    env['PATH'] = f'{root}/active/bin:{os.environ["PATH"]}'
    command = ['bash', 'tools/dist_train.sh', 'my config.py', '4', '--resume']
    assert subprocess.check_output(command, cwd=root, env=env, text=True).splitlines() == [
        f'{root}/{chosen}/bin/python',
        *['-m', 'torch.distributed.run', '--nnodes=2', '--node_rank=1', '--master_addr=localhost'],
        *['--master_port=1', '--nproc_per_node=4', '--', f'{root}/tools/train.py'],
        *['--launcher', 'pytorch', 'my config.py', '--resume'],
    ]
