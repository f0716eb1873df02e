"""Finding a model's layers in a checkpoint, which stores only variables."""
