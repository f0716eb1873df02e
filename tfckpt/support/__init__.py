"""Small tools that know nothing of what a checkpoint means.

Progress callbacks, batches of work, sizes and text for people, checks of arguments, and the lazy
exports of the public packages. Each file stands alone.
"""
