"""The operations that torch runs slowly on a CPU, as compiled loops with their gradients.

On a GPU, each gives way to the twin in plain torch that stands before it.

Tensors are float32 and shaped (k, j, i, channels), with the channels in one SIMD vector. A vector field has the four
channels (i, j, k, 0), in units of its own grid's spacing.
"""
