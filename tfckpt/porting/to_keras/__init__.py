"""Porting to the `.weights.h5` of Keras 3, whose groups follow classes and order, not names."""
