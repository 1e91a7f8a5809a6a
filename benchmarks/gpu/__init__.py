"""The stages of gpu_check.py.

Importing this lets packages on PYTHONPATH work as if they were installed: numba-cuda needs its .pth
file to be read, and NVIDIA's libraries are looked for only in site-packages.
"""

import os
import site

_FOLDERS = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
_installed = site.getsitepackages
site.getsitepackages = lambda prefixes=None: _FOLDERS + _installed(prefixes)
for _folder in _FOLDERS:
    site.addsitedir(_folder)
