"""Models for Sony's C runtime: NNB files, and C source that calls its kernels."""
