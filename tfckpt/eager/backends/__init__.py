"""Other ways to run an op than at once and on the default device.

logging_device.py is the smallest example of the `Device` protocol in core/placement.py.
parallel_device.py runs each op on several devices, and async_executor.py on another thread.
"""
