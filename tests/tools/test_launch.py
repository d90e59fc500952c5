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


SRUN = """#!/usr/bin/env bash
# Stands in for Slurm: runs the tasks on this machine, and fails if one does.
while [[ $1 == -* ]]; do
    [[ $1 == --ntasks=* ]] && export SLURM_NTASKS=${1#*=}
    shift
done
for ((task = 0; task < SLURM_NTASKS; task++)); do
    SLURM_PROCID=$task SLURM_LOCALID=$task SLURM_NODELIST=localhost "$@" &
    tasks+=($!)
done
trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
for task in "${tasks[@]}"; do wait "$task" || exit; done
"""


def slurm_commands(folder, srun):
    """The environment in which Slurm's commands are stand-ins."""
    for name, text in dict(srun=srun, scontrol='#!/bin/sh\necho 127.0.0.1').items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return dict(PATH=f'{folder}:{os.environ["PATH"]}')


def test_two_slurm_tasks_train_and_test_on_cpus(run_tool, stock_config, tmp_path):
    env = dict(slurm_commands(tmp_path, SRUN), GPUS=2, CPU_RANKS=1)
    job, run = ('debug', 'my job', stock_config), tmp_path / 'my run'
    log = run_tool('slurm_train.sh', *job, run, env=env).stdout
    assert 'Distributed launcher: slurm' in log and 'GPU number: 2' in log

    prefix = f'test_evaluator.outfile_prefix={tmp_path}/found'
    run_tool('slurm_test.sh', *job, run / 'epoch_3.pth', '--cfg-options', prefix, env=env)
    found = json.loads((tmp_path / 'found.bbox.json').read_text())
    assert [box['image_id'] for box in found] == [i for i in range(5) for _ in range(10)]


@pytest.mark.parametrize(
    ('settings', 'tasks', 'per_node', 'more'),
    [
        ({}, 8, 8, ['--gres=gpu:8']),
        (dict(GPUS=2), 2, 2, ['--gres=gpu:2']),
        (
            dict(GPUS=16, GPUS_PER_NODE=4, SRUN_ARGS='-w n[12]'),
            16,
            4,
            ['--gres=gpu:4', '-w', 'n[12]'],
        ),
        (dict(GPUS=16, CPU_RANKS=1), 16, 8, []),
    ],
)
def test_what_slurm_is_asked_for(run_tool, tmp_path, settings, tasks, per_node, more):
    (tmp_path / 'n1').touch()  # the node list must not expand to this file
    env = slurm_commands(tmp_path, '#!/bin/sh\nprintf "%s\\n" "$MASTER_PORT" "$@"')
    env.update(settings, PYTHON='my python', PORT=7)
    args = ('debug', 'my job', 'my config.py', 'my run', '--cfg-options', 'a=b c')
    assert run_tool('slurm_train.sh', *args, env=env, cwd=tmp_path).stdout.splitlines() == [
        *['7', '--partition=debug', '--job-name=my job', f'--ntasks={tasks}'],
        *[f'--ntasks-per-node={per_node}', '--cpus-per-task=5', '--kill-on-bad-exit=1', *more],
        *['my python', '-u', f'{TOOLS}/train.py', '--launcher', 'slurm', 'my config.py'],
        *['--work-dir=my run', '--cfg-options', 'a=b c'],
    ]


@pytest.mark.parametrize('name', ['GPUS', 'GPUS_PER_NODE', 'CPU_RANKS'])
def test_bad_slurm_settings(run_tool, name):
    result = run_tool('slurm_test.sh', 'p', 'j', 'c.py', 'w.pth', env={name: '0,1'}, check=False)
    assert result.returncode == 2 and f'error: {name} must be' in result.stdout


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
        (['slurm_train.sh', 'debug', 'job', 'c.py', '--resume'], 'usage:'),
        (['slurm_test.sh', 'debug', 'job', 'c.py'], 'usage:'),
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
