"""What the families of ops share. No op is defined here.

Shape rules use shape_rules.py, and gradient rules derivatives.py. Kernels check their inputs with
checks.py, and make results whose size a model chooses with allocate.py.
"""
