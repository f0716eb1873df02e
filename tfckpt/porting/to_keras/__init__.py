"""Porting to the `.weights.h5` of Keras 3, whose groups follow classes and order, not names.

Start at `target.py`. `paths.py` places layers whose classes are known. Otherwise `matching.py`
fits them to the groups of a template, which `templates.py` reads.
"""
