"""Runs llama.cpp's GGUF files: a file's metadata becomes a folder in transformers' format."""
