"""Packaging. A wheel carries the configs, tools and weights under ``mmdet_ovext/.mim``."""

import shutil
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).parent


class BuildWithResources(build_py):
    """Copy the resources into the build, where ``mmdet_ovext.paths`` and mim look for them."""

    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        target = Path(self.build_lib, 'mmdet_ovext', '.mim')
        shutil.rmtree(target, ignore_errors=True)
        # ovext is a package of its own, and benchmark.py and install.py need a checkout.
        ignore = shutil.ignore_patterns('__pycache__', 'ovext', 'benchmark.py', 'install.py')
        for folder in ('configs', 'tools', 'weights'):
            shutil.copytree(ROOT / folder, target / folder, ignore=ignore)
        shutil.copy(ROOT / 'model-index.yml', target)


TESTS = [
    'hypothesis>=6.168.5',
    'playwright>=1.45',  # drives the Chromium on PATH, and downloads no browser
    'pytest>=8',
    'pytest-xdist>=3.8',
    'setuptools>=70.1',  # builds the wheel
    'supervision>=0.25',
]
DEV = [*TESTS, 'mypy~=2.5.0', 'ruff~=0.17.8', 'scikit-learn>=1.4', 'types-PyYAML']

setup(
    name='mmdet_ovext',
    version='0.3.0',
    description='Trustworthy open-vocabulary detection for MMDetection',
    license='Apache-2.0',
    python_requires='>=3.10,<3.14',  # mmengine calls pkgutil.find_loader, which 3.14 removed
    packages=[*find_packages(include=['mmdet_ovext*']), 'ovext', 'ovext.commands'],
    package_dir={'ovext': 'tools/ovext'},
    package_data={'mmdet_ovext.visualization.report': ['page.*']},
    entry_points={'console_scripts': ['ovext = ovext.cli:main']},
    cmdclass={'build_py': BuildWithResources},
    install_requires=[
        # cv2 comes with mmengine. Naming it here would set its two builds against each other.
        'av>=15.1',
        'filelock>=3.12',
        'hotcoco>=1.3,<2',
        'huggingface_hub>=0.26',
        'lvis>=0.5.3',
        'matplotlib>=3.7',
        'mmcv-lite>=2.1,<2.2',  # mmdet 3.3 rejects 2.2
        'mmdet>=3.3,<3.4',
        'mmengine>=0.10.7,<0.11',
        'msgspec>=0.19',
        'numpy>=1.26,<3',
        'onnx-ir>=1.2,<2',
        'onnxruntime>=1.20',
        'onnxscript>=0.7.2',
        'open_clip_torch>=3,<5',
        'packaging>=22',
        'pillow>=10.3',
        'pillow-heif>=0.20',
        'platformdirs>=3',
        'pycocotools>=2.0.8',
        'pyyaml>=6',
        'safetensors>=0.8',
        'scikit-image>=0.22',  # the demo's photos
        'scipy>=1.11',
        'terminaltables>=3.1',
        'torch>=2.1,<3',
        'torchvision>=0.16,<1',
        'timm>=1.0.30',
        'tqdm>=4.66',
        'transformers>=4.49,<6',
    ],
    extras_require={'tests': TESTS, 'dev': DEV},
)
