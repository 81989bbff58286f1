"""`adamix noisy`: regression on noisy copies, beside the ridge descent that it equals."""
