"""Porting BERT and GPT-2 to a folder that transformers loads."""
