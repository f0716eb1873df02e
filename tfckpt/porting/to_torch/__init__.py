"""Porting Keras and TF1 layers to a PyTorch state dict."""
