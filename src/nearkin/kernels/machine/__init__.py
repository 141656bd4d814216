"""What kernels are written with: the compiler, spans, vectors and processor instructions."""
