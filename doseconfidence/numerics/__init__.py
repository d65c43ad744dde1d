"""Threads, compiled helpers and the training loop. Nothing here knows of radiotherapy."""
