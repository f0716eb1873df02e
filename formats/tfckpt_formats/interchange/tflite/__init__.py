"""The constants of a `.tflite` file. Start at `read.py`."""
