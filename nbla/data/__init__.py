"""Data sets and their batches, with the images, sound and downloads that they are made of."""
