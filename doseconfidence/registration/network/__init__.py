"""The QueryPhi network, in plain torch so that it runs on a GPU. Vectors are (i, j, k), in voxels of its input."""
