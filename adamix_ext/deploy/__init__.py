"""Puts the saved model of any run to use: `adamix predict` and `adamix export`."""
