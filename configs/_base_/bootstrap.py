# List this file first in any `_base_` that also has an `mmdet::` entry. `custom_imports` runs only
# after all bases are read, too late to repair `mmdet::`. An `import` statement would switch the
# file to lazy-import syntax, and a key would clash with other bases.
__import__('mmdet_ovext')
