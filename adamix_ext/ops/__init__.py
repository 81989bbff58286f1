"""One module for each op: its public function, autograd Function and fake kernels."""
